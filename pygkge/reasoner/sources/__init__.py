"""Evidence sources, which propose candidates and compute their features."""
