"""What all stored formats share."""
