"""Rates by group: how they are counted, compared, bounded and limited."""
