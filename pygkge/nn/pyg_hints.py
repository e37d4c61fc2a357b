"""Lets PyG build message-passing layers on Python 3.15.

PyG 2.8 reads their type hints through a private function of ``typing`` that has since gained an argument.
"""

from types import SimpleNamespace
from typing import Any, get_type_hints

from torch_geometric import inspector
from torch_geometric.nn import sequential


def _evaluate_hint(hint: Any, names: dict[str, Any]) -> Any:
    return hint and get_type_hints(SimpleNamespace(__annotations__={"hint": hint}), names)["hint"]


def patch_pyg_type_hints() -> None:
    """Replace PyG's ``eval_type`` if it fails with the installed Python and PyG; otherwise do nothing."""
    try:
        inspector.eval_type("int", {})
    except TypeError:
        inspector.eval_type = sequential.eval_type = _evaluate_hint
