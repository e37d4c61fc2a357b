"""Node features: attributes and text vectors."""
