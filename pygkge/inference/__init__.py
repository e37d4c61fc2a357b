"""Prediction, discovery, auditing and evaluation on labels, with tables as results."""
