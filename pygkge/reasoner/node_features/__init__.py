"""Evidence from the nodes' text and attributes."""
