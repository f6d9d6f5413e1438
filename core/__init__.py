"""Interfaces, registries, the predictor and the audit. Knows no plugin."""
