"""Encoding of a table of queries, whose rows may have unknown labels."""

import numpy as np
import pandas as pd
import torch

from pygkge.data.graph import Graph
from pygkge.data.readers.edges import parse_id_space
from pygkge.data.readers.triples import format_source_location
from pygkge.errors import PygkgeError
from pygkge.progress import log


def _add_id_spaces(frame: pd.DataFrame, graph: Graph) -> pd.DataFrame:
    """Prefix numeric ids with the node type of their edge column, so that the head ``1`` is ``user::1``."""
    for role in ("head", "tail"):
        if space := parse_id_space(graph.node_columns.get(role, "")):
            labels = frame[role].astype("string")
            frame = frame.assign(
                **{role: labels.mask(labels.str.isdecimal().fillna(False), f"{space}::" + labels)}
            )
    return frame


class EncodedQueries:
    """The ids of the columns head, relation and tail of ``frame``.

    A row with an unknown label is logged as ``skip_message``. If every row has one, this raises.

    Attributes:
        is_known: The ``[len(frame)]`` mask of the rows without an unknown label.
        ids: The ``[n, 3]`` ids of those rows, with -1 for a blank cell.
    """

    def __init__(self, graph: Graph, frame: pd.DataFrame, skip_message: str = "left blank") -> None:
        frame = _add_id_spaces(frame, graph)
        triples, errors = torch.full((len(frame), 3), -1), dict[int, str]()
        for column, (role, vocabulary) in enumerate(graph.vocabularies.items()):
            rows = np.flatnonzero(frame[role].notna())
            labels = vocabulary.unescape_labels(map(str, frame[role].iloc[rows]))
            ids, label_errors = vocabulary.encode_with_errors(labels)
            triples[rows, column] = ids
            for i in (ids < 0).nonzero()[:, 0].tolist():
                errors.setdefault(int(rows[i]), label_errors[labels[i]])
        if errors and len(errors) == len(frame):
            raise PygkgeError(
                errors[0]
                if len(frame) == 1
                else f"no row can be answered; {format_source_location(frame, 0)}: {errors[0]}"
            )
        for row in sorted(errors):
            log.warning("%s is %s: %s", format_source_location(frame, row), skip_message, errors[row])
        self.frame, self.is_known = frame, ~np.isin(np.arange(len(frame)), list(errors))
        self.ids = triples[torch.from_numpy(self.is_known)]

    def insert_blank_rows(self, answers: pd.DataFrame, query_index: np.ndarray) -> pd.DataFrame:
        """Return ``answers`` in input order, with an unscored row for each query with an unknown label.

        ``query_index`` has, for each row of ``answers``, the index of its query in ``ids``.
        """
        if self.is_known.all():
            return answers
        blank = self.frame.reset_index(drop=True)[~self.is_known].assign(known=False)
        answers = answers.set_index(np.flatnonzero(self.is_known)[query_index])
        table = pd.concat([answers, blank]).sort_index(kind="stable")
        for name in {"paths", "look_alikes"} & set(table):
            table[name] = [cell if isinstance(cell, list) else [] for cell in table[name]]
        return (table.assign(query=table.index) if "query" in table else table).reset_index(drop=True)
