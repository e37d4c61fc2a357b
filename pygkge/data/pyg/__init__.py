"""Conversion between graphs and PyG objects, tensors and OGB dicts."""
