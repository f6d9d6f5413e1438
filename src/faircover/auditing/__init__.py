"""From sets to figures and a verdict."""
