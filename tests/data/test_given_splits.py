"""A predefined split is either used or rejected, never ignored."""

import bz2
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import RandomLinkSplit, ToUndirected

from pygkge.data.graph import SPLITS
from pygkge.data.load import load_graph
from pygkge.errors import PygkgeError

SPLIT_TRIPLES = {
    "train": [("a", "r", "b"), ("b", "s", "c")],
    "valid": [("a", "r", "c")],
    "test": [("c", "s", "a")],
}


def format_split(split):
    return "".join("\t".join(triple) + "\n" for triple in SPLIT_TRIPLES[split])


def decode_splits(graph):
    return {name: graph.decode(graph.get_split(name)) for name in SPLITS}


def convert_to_set(triples):
    return set(map(tuple, triples.tolist()))


@pytest.fixture
def ids():
    return torch.stack(
        [torch.randperm(900)[:200] // k % n for k, n in ((1, 30), (7, 3), (30, 30))], 1
    ).unique(dim=0)


def test_split_files_are_found_by_common_names(write, tmp_path, caplog):
    write(format_split("train"), "g/kg-train.csv")
    write(format_split("valid"), "g/valid_triples.txt")
    write(bz2.compress(format_split("test").encode()), "g/test.tsv.bz2")
    write("b\tr\ta\n", "g/test_negatives.txt")
    for other in ("test.pickle", "test_ids.txt", "train.py"):
        write("not a table", f"g/{other}")
    for source in (tmp_path / "g", shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "g")):
        graph = load_graph(source)
        assert decode_splits(graph) == SPLIT_TRIPLES and graph.decode(graph.negatives["test"]) == [
            ("b", "r", "a")
        ]
    assert not caplog.text
    load_graph(tmp_path / "g" / "kg-train.csv")
    assert "pass their directory instead" in caplog.text


def test_unreadable_split_file_raises(write):
    write(format_split("train"), "train.txt")
    with pytest.raises(PygkgeError, match=r"cannot read \.pt"):
        load_graph(write("", "valid.pt").parent)


def test_a_split_column_and_a_dict_or_tuple_of_tables():
    frames = {name: pd.DataFrame(triples, columns=["h", "r", "t"]) for name, triples in SPLIT_TRIPLES.items()}
    column = pd.concat(frame.assign(split=name) for name, frame in frames.items())
    for source in (SPLIT_TRIPLES, frames, tuple(frames.values()), column):
        graph = load_graph(source)
        assert decode_splits(graph) == SPLIT_TRIPLES and graph.own_split


def test_openke_ids_are_decoded(write):
    write("3\nc\t2\na\t0\nb\t1\n", "entity2id.txt")
    write("2\nr\t0\ns\t1\n", "relation2id.txt")
    write("1\n0 2 0\n", "valid2id.txt")
    write("1\n2 0 1\n", "test2id.txt")
    assert decode_splits(load_graph(write("2\n0 1 0\n1 2 1\n", "train2id.txt").parent)) == SPLIT_TRIPLES
    with pytest.raises(PygkgeError, match=r"line 2: entity2id\.txt has no id 7"):
        load_graph(write("1\n0 7 0\n", "train2id.txt").parent)


def test_held_out_triples_of_unseen_entities_get_a_warning(caplog):
    load_graph({"train": SPLIT_TRIPLES["train"], "test": [("x", "r", "y")]})
    assert "1 of the 1 valid and test triples" in caplog.text and "instant" in caplog.text


def test_tensors_keep_their_ids(ids):
    assert load_graph(ids, split=(0, 0)).train.equal(ids) and load_graph(ids.T, split=(0, 0)).train.equal(ids)
    assert load_graph((ids[20:], ids[:10], ids[10:20])).test.equal(ids[10:20])
    with pytest.raises(PygkgeError, match="middle column"):
        load_graph(ids[:, [0, 2, 1]])


def test_ogb_formats_are_loaded(ids):
    edges = {"edge_index": ids[:, ::2].T, "edge_reltype": ids[:, 1:2]}
    for source in (edges, Data(**edges, num_nodes=30)):
        assert load_graph(source, split=(0, 0)).train.equal(ids)
    columns = dict(zip(("head", "relation", "tail"), ids.T.numpy(), strict=True))
    splits = {
        "train": columns,
        "valid": {k: v[:5] for k, v in columns.items()} | {"head_neg": np.ones((5, 9))},
    }
    assert load_graph(splits).valid.equal(ids[:5])
    typed = {"head": [0], "relation": [0], "tail": [0], "head_type": ["drug"], "tail_type": ["gene"]}
    assert load_graph({"train": typed}).entities.labels == ["drug::0", "gene::0"]
    pairs = load_graph(
        {"train": {"edge": ids[5:, ::2]}, "test": {"edge": ids[:5, ::2], "edge_neg": [[40, 1]]}}
    )
    assert pairs.negatives["test"].tolist() == [[40, 0, 1]] and len(pairs.test) == 5


@pytest.mark.parametrize("options", [{}, {"split_labels": True}, {"disjoint_train_ratio": 0.3}])
def test_random_link_split(ids, options):
    data = Data(edge_index=ids[:, ::2].unique(dim=0).T, num_nodes=30)
    split = RandomLinkSplit(**options)(data)
    graph = load_graph(split)
    index = split[2].get("pos_edge_label_index", split[2].get("edge_label_index"))
    assert convert_to_set(graph.test[:, ::2]) == convert_to_set(index.T[: int(0.2 * data.num_edges)])
    assert convert_to_set(graph.valid[:, ::2]) == convert_to_set(split[2].edge_index.T) - convert_to_set(
        split[1].edge_index.T
    )
    assert convert_to_set(graph.train[:, ::2]) == convert_to_set(split[1].edge_index.T)
    assert len(graph.negatives["test"]) == len(graph.test) and graph.own_split and not graph.duplicates
    with pytest.raises(PygkgeError, match="pass all three"):
        load_graph(split[0])


@pytest.mark.parametrize("options", [{}, {"neg_sampling_ratio": 0.0}, {"add_negative_train_samples": False}])
def test_random_link_split_with_relations(ids, options):
    data = Data(edge_index=ids[:, ::2].T, edge_type=ids[:, 1], num_nodes=30)
    with pytest.raises(PygkgeError, match=r"data\.edge_label = data\.edge_type\.clone\(\)"):
        load_graph(RandomLinkSplit(**options)(data))
    data.edge_label = data.edge_type.clone()
    graph = load_graph(RandomLinkSplit(**options)(data))
    assert torch.cat([graph.train, graph.valid, graph.test]).unique(dim=0).equal(ids)
    assert len(graph.test) == int(0.2 * len(ids))


def test_random_link_split_of_hetero_data(ids):
    data, key = HeteroData(), ("user", "rates", "film")
    data["user"].num_nodes, data["film"].num_nodes = 30, 30
    data[key].edge_index = ids[:, ::2].unique(dim=0).T
    split = RandomLinkSplit(edge_types=key, rev_edge_types=("film", "rev_rates", "user"))(
        ToUndirected()(data)
    )
    graph, test = load_graph(split), split[2][key]
    held_out = test.edge_label_index[:, test.edge_label == 1].T.tolist()
    assert graph.decode(graph.test) == [(f"user::{u}", "rates", f"film::{f}") for u, f in held_out]
    assert len(graph.train) == 2 * split[0][key].num_edges


def test_target_edges_define_the_split(ids):
    train = ids[20:]
    with_inverses = torch.cat([train, train.flip(1) + torch.tensor([0, 3, 0])])
    edges = {"edge_index": with_inverses[:, ::2].T, "edge_type": with_inverses[:, 1], "num_nodes": 30}
    split = [
        Data(**edges, target_edge_index=part[:, ::2].T, target_edge_type=part[:, 1])
        for part in (train, ids[:10], ids[10:20])
    ]
    graph = load_graph(split)
    assert graph.train.equal(train) and graph.test.equal(ids[10:20])
    with pytest.raises(PygkgeError, match="target_edge_index makes this one part"):
        load_graph(split[2])


def test_codex_includes_its_negatives(data_directory):
    if not (data_directory / "CoDEx-S" / "test_negatives.txt").exists():
        pytest.skip("needs CoDEx-S under PYGKGE_DATA")
    assert [len(triples) for triples in load_graph("CoDEx-S").negatives.values()] == [0, 1827, 1828]
