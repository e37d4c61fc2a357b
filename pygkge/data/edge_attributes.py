"""Edge direction, weights and timestamps: the load options, and the values stored per triple."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real

import torch
from torch import Tensor

from pygkge.errors import PygkgeError
from pygkge.ops.csr import find_sorted

ATTRIBUTE_NAMES = ("weight", "time")


@dataclass(frozen=True)
class EdgeOptions:
    """The ``load_graph`` arguments that describe edges. A graph stores them as the defaults of ``update``."""

    undirected: bool | Sequence[str] | None = None
    """``True`` for all relations, or a list of relations. ``None`` follows the source's declaration."""
    weight: str | None = None
    """The name or 1-based number of the weight column."""
    min_weight: float | None = None
    time: str | None = None
    """The name or 1-based number of the time column."""
    skip_incomplete: bool | None = None
    """Whether to drop the rows whose head, relation or tail is empty."""
    inherited: tuple[str, ...] = field(default=(), compare=False)
    """The options that were copied from a run. The source may lack their columns and relations."""

    def __post_init__(self) -> None:
        if isinstance(self.undirected, str):
            object.__setattr__(self, "undirected", [self.undirected])
        if not isinstance(self.undirected, bool | Sequence | set | frozenset | None):
            raise PygkgeError(f"undirected must be True, False or a list of relations: {self.undirected!r}")
        if not isinstance(self.undirected, bool | None):
            object.__setattr__(self, "undirected", sorted(map(str, self.undirected)) or None)
        for name in ATTRIBUTE_NAMES:
            column = getattr(self, name)
            if isinstance(column, bool) or not isinstance(column, str | int | None):
                raise PygkgeError(f"{name} must be the name or number of a column, not {column!r:.60}")
            object.__setattr__(self, name, None if column is None else str(column))
        if self.min_weight is not None:
            if not isinstance(self.min_weight, Real) or not math.isfinite(self.min_weight):
                raise PygkgeError(f"min_weight must be a finite number, not {self.min_weight!r}")
            object.__setattr__(self, "min_weight", float(self.min_weight))

    def to_dict(self) -> dict[str, object]:
        """Return the options that are set, as JSON-serializable keyword arguments."""
        return {
            name: value for name, value in vars(self).items() if name != "inherited" and value is not None
        }

    def inherit_from(self, defaults: EdgeOptions) -> EdgeOptions:
        """Return these options with each unset one copied from ``defaults``."""
        copied = {name: value for name, value in defaults.to_dict().items() if getattr(self, name) is None}
        return replace(self, **copied, inherited=tuple(copied))  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class EdgeAttributes:
    """Weights and timestamps keyed by triple, so that they stay valid when triples change split."""

    triples: Tensor
    """``[n, 3]`` ids. If a triple is repeated, its first row applies."""
    values: dict[str, Tensor]
    """``[n]`` float64 values for each of ``ATTRIBUTE_NAMES`` that is present. NaN is a missing value."""

    def __getitem__(self, rows: Tensor) -> EdgeAttributes:
        return EdgeAttributes(self.triples[rows], {name: value[rows] for name, value in self.values.items()})

    @classmethod
    def concatenate(cls, parts: Sequence[EdgeAttributes]) -> EdgeAttributes:
        """Return the rows of all ``parts``, with NaN where a part lacks an attribute."""
        names = dict.fromkeys(name for part in parts for name in part.values)
        values = {
            name: torch.cat([part.values.get(name, _fill_nan(len(part.triples))) for part in parts])
            for name in names
        }
        return cls(torch.cat([part.triples for part in parts]), values)

    def sort_by_priority(self) -> EdgeAttributes:
        """Return the rows by ascending time, and by descending weight within one time."""
        order = torch.arange(len(self.triples))
        for name, sign in (("weight", -1), ("time", 1)):
            if name in self.values:
                order = order[(sign * self.values[name][order]).argsort(stable=True)]
        return self[order]

    def drop_duplicates(self) -> EdgeAttributes:
        """Return the first row of each triple."""
        return self[self._index[2]]

    def get_values(self, name: str, triples: Tensor) -> Tensor:
        """Return the ``[n]`` values of attribute ``name`` for ``[n, 3]`` triples; NaN where unknown."""
        if name not in self.values or len(self.triples) == 0:
            return _fill_nan(len(triples))
        bounds, codes, rows = self._index
        position, is_found = find_sorted(codes, _encode_triples(triples, bounds))
        is_found &= (triples < bounds).all(1)
        return self.values[name][rows[position.clamp(max=len(rows) - 1)]].where(is_found, torch.nan)

    @cached_property
    def _index(self) -> tuple[Tensor, Tensor, Tensor]:
        """Exclusive upper bounds of the ids, the sorted distinct triple codes, and each one's first row."""
        bounds = torch.cat([self.triples, self.triples.new_zeros(1, 3)]).amax(0) + 1
        codes, order = _encode_triples(self.triples, bounds).sort(stable=True)
        is_first = codes.diff(prepend=codes[:1] - 1) != 0
        return bounds, codes[is_first], order[is_first]


def find_reversible(triples: Tensor, undirected_relations: Sequence[int]) -> Tensor:
    """Return an ``[n]`` mask of the triples of ``undirected_relations`` that are not self-loops."""
    relations = torch.tensor(list(undirected_relations), dtype=torch.long)
    return torch.isin(triples[:, 1], relations) & (triples[:, 0] != triples[:, 2])


def _encode_triples(triples: Tensor, bounds: Tensor) -> Tensor:
    return (triples[:, 0] * bounds[1] + triples[:, 1]) * bounds[2] + triples[:, 2]


def _fill_nan(row_count: int) -> Tensor:
    return torch.full((row_count,), torch.nan, dtype=torch.float64)
