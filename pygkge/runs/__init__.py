"""The lifecycle of a run: train, save, load, update, compare and tune."""
