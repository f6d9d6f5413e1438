"""Users' arrays and frames, checked once and turned into rows."""
