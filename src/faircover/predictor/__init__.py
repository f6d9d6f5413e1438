"""The predictor: calibration, decisions and its saved form."""
