"""The mapping between labels, ids and display names."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

import torch
from rapidfuzz import fuzz, process, utils
from torch import Tensor

from pygkge.errors import PygkgeError

type Ids = Tensor | Sequence[int]

FORMULA_START = r"^(?=\s*[=+\-@]|[\t\r])"
"""Matches the start of a cell that a result CSV escapes with an apostrophe."""
_MAX_HINTS_PER_BATCH = 10
_MAX_LISTED_MATCHES = 20
_MAX_COMPARED_LENGTH = 500
"""Bounds the time of the search for near matches of an unknown label."""


class Vocabulary:
    """Distinct, opaque strings; a label's id is its index.

    Args:
        labels: The labels, in id order.
        label_type: The noun for a label in messages, such as "entity".
        names: A display name for each label, or ``None``. Names may be empty or repeated.
    """

    def __init__(
        self, labels: Iterable[str], label_type: str, names: Iterable[str | None] | None = None
    ) -> None:
        self.labels = list(labels)
        self.label_type = label_type
        display_names = [] if names is None else [name or "" for name in names]
        self.names = display_names if any(display_names) else None

    def __len__(self) -> int:
        return len(self.labels)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.labels == other.labels

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {label: i for i, label in enumerate(self.labels)}

    @cached_property
    def _aliases(self) -> dict[str, list[int]]:
        """The ids for each display name and, with lower priority, each label without its ``Type::``."""
        untyped, named = dict[str, list[int]](), dict[str, list[int]]()
        for aliases, texts in (
            (untyped, (label.partition("::")[2] for label in self.labels)),
            (named, self.names or ()),
        ):
            for i, text in enumerate(texts):
                if text:
                    aliases.setdefault(text, []).append(i)
        return untyped | named

    @cached_property
    def _has_types(self) -> bool:
        return any("::" in label for label in self.labels)

    def find_matches(self, text: str) -> list[int]:
        """Return the id of the label ``text``, or else the ids of all labels that have it as an alias."""
        if text not in self._ids and text not in self._aliases and not self._has_types:
            text = text.partition("::")[2] or text  # The file has type columns, and the graph's had none.
        return [self._ids[text]] if text in self._ids else self._aliases.get(text, [])

    def encode(self, labels: Sequence[str]) -> Tensor:
        """Return the ``[n]`` ids of labels or display names. Raises if one is unknown or ambiguous."""
        ids, errors = self.encode_with_errors(labels, max_hint_count=1)
        for error in errors.values():
            raise PygkgeError(error)
        return ids

    def encode_with_errors(
        self, labels: Iterable[str], max_hint_count: int = _MAX_HINTS_PER_BATCH
    ) -> tuple[Tensor, dict[str, str]]:
        """Like :meth:`encode`, but return -1 and an error message for each unknown or ambiguous label.

        Fuzzy matching is slow, so only the first ``max_hint_count`` messages list the nearest labels.
        """
        texts, id_by_label, errors = list(map(str, labels)), self._ids, dict[str, str]()
        ids = [id_by_label.get(text, -1) for text in texts]
        for row in [row for row, i in enumerate(ids) if i < 0]:
            text = texts[row]
            if len(matches := self.find_matches(text)) == 1:
                ids[row] = matches[0]
            elif text not in errors:
                errors[text] = self._format_error(text, matches, with_hint=len(errors) < max_hint_count)
        return torch.tensor(ids, dtype=torch.long), errors

    def unescape_labels(self, labels: Iterable[str]) -> list[str]:
        """Strip a result CSV's escaping apostrophe from each label that is known only without it."""

        def is_escaped(label: str) -> bool:
            return bool(
                not self.find_matches(label)
                and self.find_matches(label[1:])
                and re.match(FORMULA_START, label[1:])
            )

        return [label[1:] if label[:1] == "'" and is_escaped(label) else label for label in labels]

    def decode(self, ids: Ids) -> list[str]:
        """Return the label of each id in a one-dimensional tensor, array or sequence."""
        return [self.labels[i] for i in torch.as_tensor(ids).tolist()]

    def shown(self, ids: Ids) -> list[str]:
        """Return the display name of each id, or its label if it has none."""
        names = self.names or self.labels
        return [names[i] or self.labels[i] for i in torch.as_tensor(ids).tolist()]

    def append_labels(self, labels: Iterable[str]) -> Vocabulary:
        """Return a copy with the new ones among ``labels`` appended. Existing ids and names are kept."""
        all_labels = dict.fromkeys([*self.labels, *labels])
        return Vocabulary(
            all_labels, self.label_type, self.names and self.names + [""] * (len(all_labels) - len(self))
        )

    def fill_names(self, names: dict[str, str]) -> Vocabulary:
        """Return a copy in which each label without a display name takes it from ``names``."""
        pairs = zip(self.labels, self.names or [""] * len(self), strict=True)
        return Vocabulary(self.labels, self.label_type, [name or names.get(label) for label, name in pairs])

    def _format_error(self, text: str, matches: list[int], with_hint: bool) -> str:
        if matches:
            listed = ", ".join(repr(self.labels[i]) for i in matches[:_MAX_LISTED_MATCHES])
            more = (
                f" and {len(matches) - _MAX_LISTED_MATCHES} more"
                if len(matches) > _MAX_LISTED_MATCHES
                else ""
            )
            return f"{self.label_type} name {text!r} is ambiguous; give one of the ids {listed}{more}"
        choices = [*dict.fromkeys(filter(None, self.names or ())), *self.labels] if with_hint else []
        nearest = process.extract(
            text[:_MAX_COMPARED_LENGTH],
            choices,
            scorer=fuzz.WRatio,
            processor=utils.default_process,
            limit=3,
            score_cutoff=60,
        )
        hint = (
            f"; nearest: {', '.join(dict.fromkeys(repr(match[0]) for match in nearest))}" if nearest else ""
        )
        return f"unknown {self.label_type} {text!r}{hint}"
