"""Fast knowledge graph link prediction on PyTorch Geometric.

Imports are lazy, here and wherever a command would otherwise load torch, PyG or Numba needlessly.
"""

lazy from pygkge import nn as nn
lazy from pygkge.config.schema import Config
lazy from pygkge.data.datasets.pyg_dataset import KnowledgeGraphDataset
lazy from pygkge.data.graph import Graph
lazy from pygkge.data.load import load_graph
lazy from pygkge.data.stats import graph_stats
lazy from pygkge.errors import PygkgeError
lazy from pygkge.inference.export import write_table
lazy from pygkge.models import Model
lazy from pygkge.report import write_report
lazy from pygkge.runs.api import add_paths, create_model, create_run, evaluate, resume, train
lazy from pygkge.runs.compare import compare
lazy from pygkge.runs.load import load
lazy from pygkge.runs.run import Run
lazy from pygkge.runs.tune import tune
lazy from pygkge.runs.update import update

__version__ = "0.3.0"
__all__ = [
    "Config",
    "Graph",
    "KnowledgeGraphDataset",
    "Model",
    "PygkgeError",
    "Run",
    "add_paths",
    "compare",
    "create_model",
    "create_run",
    "evaluate",
    "graph_stats",
    "load",
    "load_graph",
    "resume",
    "train",
    "tune",
    "update",
    "write_report",
    "write_table",
]
