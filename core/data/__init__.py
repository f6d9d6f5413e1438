"""Rows, their groups, and the task that says what their labels and sets are."""
