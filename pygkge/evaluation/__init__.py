"""Filtered ranking and triple classification, for any scorer."""
