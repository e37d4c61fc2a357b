"""``load_graph``, the entry point for every graph source."""

import difflib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor
lazy from torch_geometric.data import Data, HeteroData

from pygkge.data.datasets.catalog import (
    DATASETS,
    SPLIT_FILES,
    find_dataset,
    find_dataset_directory,
    get_data_home,
)
from pygkge.data.datasets.demo import generate_demo_triples
from pygkge.data.datasets.download import fetch_dataset
from pygkge.data.diagnostics import log_graph_summary
from pygkge.data.edge_attributes import EdgeOptions
from pygkge.data.features.attach import attach_node_features
from pygkge.data.features.extraction import parse_column_list
from pygkge.data.graph import SPLITS, Graph
from pygkge.data.leakage import warn_about_leakage
from pygkge.data.pyg.arrays import build_graph_from_tensors, convert_id_arrays, list_split_tables
from pygkge.data.readers.columns import Columns
from pygkge.data.readers.directories import SplitTable, find_split_files, warn_about_other_splits
from pygkge.data.readers.nodes import NodeTable
from pygkge.data.readers.source import StringTable, resolve_zip_path, strip_compression_suffix
from pygkge.data.readers.triples import Table
from pygkge.data.split import Splitter
from pygkge.data.tables import attach_node_tables, read_graph, read_node_tables
from pygkge.data.triple_splits import create_empty_splits
from pygkge.data.vocabulary import Vocabulary
from pygkge.errors import PygkgeError
lazy from pygkge.data.pyg.from_pyg import from_pyg, unwrap_datasets
lazy from pygkge.data.pyg.node_features import convert_node_features


def load_graph(
    source: Table | Graph | Data | HeteroData | Tensor | Mapping[str, Any] | None,
    *,
    columns: Columns | None = None,
    encoding: str = "utf-8",
    seed: int = 0,
    split: Sequence[float] | None = None,
    split_relations: Sequence[str] | None = None,
    undirected: bool | Sequence[str] | None = None,
    weight: str | None = None,
    min_weight: float | None = None,
    time: str | None = None,
    skip_incomplete: bool = False,
    nodes: Table | Sequence[Table] | None = None,
    name: str | None = None,
    features: str | Sequence[str] | None = None,
    text: str | Sequence[str] | None = None,
    text_model: str | os.PathLike[str] | None = None,
    device: str = "auto",
    like: Graph | None = None,
) -> Graph:
    """Load a graph, and generate the held-out splits that the source lacks.

    Args:
        source: A dataset's name, a directory of train, valid and test files, one file, a DataFrame, a list
            of label triples, a tensor of ids, a NetworkX graph, a ``Data`` or a ``HeteroData``; or a dict
            or a tuple of train, valid and test. A ``Graph`` keeps its splits. With ``None`` there are only
            ``nodes``.
        columns: The head, relation and tail columns, by name or by number from 1.
        encoding: The encoding of text files.
        seed: The seed of the split.
        split: The fractions to hold out for valid and test; ``(0, 0)`` keeps everything in train.
            By default a tenth each, up to 5,000 triples.
        split_relations: Hold out only triples of these relations.
        undirected: ``True`` if every relation is undirected, or a list of those that are. By default, those
            that the source declares undirected; ``False`` ignores that declaration.
        weight: The column, or the edge attribute, that holds each edge's weight.
        min_weight: Drop the rows with a lower weight.
        time: The column, or the edge attribute, that holds each edge's date. The split is then by date.
        skip_incomplete: Drop the rows whose head, relation or tail is empty, instead of raising.
        nodes: A table with a row for each node, or a list of such tables.
        name: The column of ``nodes`` that holds the display names, which queries also accept.
        features: The columns of ``nodes``, or the RDF predicates, that hold numbers, dates or categories.
            By default RDF's literals and PyG's ``x`` are used; ``[]`` disables them.
        text: The columns or predicates that hold each node's text description.
        text_model: The sentence encoder for ``text``, as a hub name or a directory.
        device: The device that encodes ``text``: "cpu", "cuda", "cuda:N" or "auto".
        like: A graph that this one will be merged into. Its columns, column types and text model are
            then the defaults.
    """
    if _get_first_pyg_object(source) is not None:
        source = unwrap_datasets(source)
    feature_columns, text_columns = parse_column_list(features), parse_column_list(text)
    options = EdgeOptions(undirected, weight, min_weight, time, skip_incomplete or None)
    if isinstance(source, Graph) and options.inherit_from(source.edge_options) != source.edge_options:
        raise PygkgeError(
            "a Graph is already split; give undirected, weight, min_weight and time with its source"
        )
    if like:
        options = options.inherit_from(like.edge_options)
        # ``merge_graphs`` checks the names, which may be relations that only ``like`` has.
        options = replace(options, inherited=(*options.inherited, "undirected"))
    if isinstance(source, Graph) and all(
        option is None for option in (nodes, name, feature_columns, text_columns, text_model)
    ):
        return source
    if source is None and nodes is None:
        raise PygkgeError("there is nothing to read: give --dataset, or --nodes")
    if like and like.attributes is None and feature_columns is None:
        feature_columns = []
    graph, description, node_sources = _load_edges(
        source,
        columns,
        encoding,
        Splitter(split, split_relations, seed),
        options,
        like,
    )
    if not isinstance(source, Graph):
        warn_about_leakage(
            graph, is_link_split=_is_link_split(source), has_split_relations=bool(split_relations)
        )
    origin = graph.origin if nodes is None else None  # It would lack the node table's entities.
    if feature_columns == []:
        graph = replace(graph, attributes=None)
    elif (pyg_object := _get_first_pyg_object(source)) is not None:
        attributes = convert_node_features(pyg_object, graph.num_entities, like.attributes if like else None)
        graph = replace(graph, attributes=attributes)
    if nodes is not None:
        known_columns = (like.node_columns if like else {}) | graph.node_columns
        headers = [name or "", *(feature_columns or ()), *(text_columns or ()), *known_columns.values()]
        node_sources += read_node_tables(nodes, headers, encoding)
        node_inputs = nodes if isinstance(nodes, list | tuple) else [nodes]
        paths = [_make_absolute(table) for table in node_inputs if isinstance(table, str | os.PathLike)]
        graph = replace(graph, files=(*graph.files, *paths))
    node_tables = list[NodeTable]()
    rdf_sources = [node_source for node_source in node_sources if node_source.literals is not None]
    if tabular := [node_source for node_source in node_sources if node_source.literals is None]:
        graph, node_tables = attach_node_tables(graph, tabular, name, like)
        description = f"{description}; node {node_tables[0].description}"
        if feature_columns is None and like is None:
            # A node type is already evidence, and a display name is not a feature.
            used_headers = {
                header for table in node_tables for header in (*table.columns.values(), table.type_header)
            }
            defaults = (entry for node_source in tabular for entry in node_source.default_features)
            feature_columns = [
                entry
                for entry in defaults
                if entry.rpartition(":")[0] not in {*used_headers, *(text_columns or ())}
            ] or None
    elif name is not None and nodes is None:
        raise PygkgeError("--name selects a column of the node table, so give --nodes too")
    graph = attach_node_features(
        graph, node_tables, rdf_sources, feature_columns, text_columns, text_model, like, device
    )
    object.__setattr__(graph, "origin", origin)
    log_graph_summary(graph, f"{graph.name} ({description})")
    return graph


def load_additions(old: Graph, source: Any = None, **options: Any) -> Graph:
    """Load new triples, nodes or both into train, with ``old``'s options, for :func:`merge_graphs`."""
    return load_graph(source, **{"split": (0, 0), **options}, like=old)


def _load_edges(
    source: Any,
    columns: Columns | None,
    encoding: str,
    splitter: Splitter,
    options: EdgeOptions,
    reference_graph: Graph | None,
) -> tuple[Graph, str, list[StringTable]]:
    """Return the graph, a description of what was read, and any node tables that the source contains."""
    if isinstance(source, Graph):
        return source, "a Graph", []
    if source is None:
        entities, relations = Vocabulary([], "entity"), Vocabulary([], "relation")
        empty = create_empty_splits()["train"]
        graph = Graph(
            entities=entities, relations=relations, train=empty, valid=empty, test=empty, edge_options=options
        )
        return graph, "no edges", []
    if _get_first_pyg_object(source) is not None:
        return from_pyg(source, splitter, options), "PyG's edges", []
    if not isinstance(source, str | os.PathLike):
        tables = list_split_tables(source)
        if columns is None and options.weight is None and options.time is None:
            tables = convert_id_arrays(tables)
        if all(isinstance(part.table, Tensor) for part in tables):
            return build_graph_from_tensors(tables, splitter, options), "ids of head, relation, tail", []
        return read_graph(tables, "graph", columns, encoding, splitter, options, reference_graph)

    dataset = find_dataset(source) if isinstance(source, str) else None
    if dataset is None:
        path = _resolve_source_path(os.fspath(source))
        name = path.name if path.is_dir() else strip_compression_suffix(path).stem
        if (resolved_path := resolve_zip_path(path)).is_dir():
            tables = find_split_files(resolved_path)
        else:
            tables = [SplitTable(resolved_path)]
            warn_about_other_splits(resolved_path)
        files = [part.table for part in tables] if resolved_path == path else [path]
    elif dataset.name == "demo":
        # A fixed split, as in any built-in dataset, makes runs with different seeds comparable.
        name, tables, files = "demo", [SplitTable(generate_demo_triples())], []
        splitter, columns = replace(splitter, seed=0), None
    else:
        name, directory = dataset.name, fetch_dataset(dataset).absolute()
        tables = [SplitTable(directory / file, key) for key, file in zip(SPLITS, SPLIT_FILES, strict=True)]
        negative_tables = [
            SplitTable(directory / f"{key}_negatives.txt", key, is_false=True) for key in SPLITS
        ]
        tables += [part for part in negative_tables if part.table.is_file()]
        files = [part.table for part in tables]
    graph, description, nodes = read_graph(
        tables, name, columns, encoding, splitter, options, reference_graph
    )
    if dataset is None and len(tables) > 1:
        description = f"{', '.join(part.table.name for part in tables)}; {description}"
    return replace(graph, dataset=dataset.name if dataset else None, files=tuple(files)), description, nodes


def _is_link_split(source: object) -> bool:
    """Return whether ``source`` is the tuple that PyG's ``RandomLinkSplit`` returns."""
    first = _get_first_pyg_object(source) if isinstance(source, list | tuple) else None
    return first is not None and any(key.endswith("edge_label_index") for key in first.keys())  # noqa: SIM118


def _get_first_pyg_object(source: object) -> Any:
    """Return the PyG object, the first of a sequence, or ``None``. Avoids PyG's slow import."""
    first = source[0] if isinstance(source, list | tuple) and source else source
    is_pyg = any(base.__module__.startswith("torch_geometric.data") for base in type(first).__mro__)
    return first if is_pyg else None


def _make_absolute(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100 (a link's target may have another extension)


def _resolve_source_path(source: str) -> Path:
    if source and _make_absolute(source).exists():
        return _make_absolute(source)
    if directory := find_dataset_directory(source):
        return directory.absolute()
    names = {dataset.name.casefold(): dataset.name for dataset in DATASETS}
    nearest = difflib.get_close_matches(source.casefold(), names, n=1)
    hint = f"did you mean {names[nearest[0]]}?" if nearest else f"built in: {', '.join(names.values())}"
    raise PygkgeError(f"{source!r} is not a file, a directory, or a dataset in {get_data_home()}; {hint}")
