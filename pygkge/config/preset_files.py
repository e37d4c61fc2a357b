"""The preset TOML files, which override ``Config``'s defaults for a model or a dataset."""

import tomllib
from importlib import resources
from typing import Any

type Presets = dict[str, dict[str, Any]]


def read_presets(name: str | None) -> Presets:
    """Return the tables of ``presets/<name>.toml``, or none if there is no such file."""
    file = resources.files(__package__) / "presets" / f"{name}.toml"
    return tomllib.loads(file.read_text(encoding="utf-8")) if file.is_file() else {}


def select_model_presets(presets: Presets, model: str) -> dict[str, Any]:
    """Return the table of ``model`` over the ``all`` table; ``conve-*`` also starts from ``conve``."""
    tables = ("all", *dict.fromkeys([model.partition("-")[0], model]))
    return {key: value for table in tables for key, value in presets.get(table, {}).items()}
