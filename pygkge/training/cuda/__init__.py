"""CUDA graph capture of a training step."""
