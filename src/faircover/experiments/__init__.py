"""Training a model, and measuring strategies over repeated calibration splits."""
