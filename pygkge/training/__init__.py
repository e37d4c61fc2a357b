"""Batching, negative sampling, objectives, optimisers and the training loop."""
