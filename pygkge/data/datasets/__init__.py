"""The built-in datasets: catalogue, download and PyG wrapper."""
