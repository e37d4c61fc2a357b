"""The graph, its splits and its loaders."""
