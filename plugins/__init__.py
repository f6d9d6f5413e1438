"""The built-in scores, strategies, backends and data sets."""
