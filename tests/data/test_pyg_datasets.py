"""PyG's datasets as pygkge graphs, and pygkge graphs as PyG datasets with node features."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data, Dataset
from torch_geometric.datasets import FakeDataset, FB15k_237, RelLinkPredDataset, WordNet18RR
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import RandomLinkSplit

import pygkge
from pygkge.data.features.text import TextEmbeddings
from pygkge.data.graph import SPLITS
from pygkge.data.pyg.export_features import build_feature_matrix

RELATIONS = ["_also_see", "_derivationally_related_form", "_has_part"]


@pytest.fixture
def data():
    pairs = torch.randperm(50 * 50)[:300]
    edge_index = torch.stack([pairs // 50, pairs % 50])
    return Data(edge_index=edge_index, edge_type=torch.randint(3, (300,)), num_nodes=50)


def get_triples(edge_index, edge_type):
    return sorted(torch.stack([edge_index[0], edge_type, edge_index[1]], 1).tolist())


def write_raw_files(raw_directory, data):
    """Write every file that PyG's three datasets would otherwise download."""
    raw_directory.mkdir(parents=True)
    lines = [
        f"{h}\t{RELATIONS[r]}\t{t}\n"
        for h, r, t in zip(data.edge_index[0], data.edge_type, data.edge_index[1], strict=True)
    ]
    for name, part in zip(SPLITS, (lines[:250], lines[250:270], lines[270:]), strict=True):
        (raw_directory / f"{name}.txt").write_text("".join(part))
    for name, labels in (("entities", range(50)), ("relations", RELATIONS)):
        (raw_directory / f"{name}.dict").write_text(
            "".join(f"{i}\t{label}\n" for i, label in enumerate(labels))
        )


def test_fb15k_237_loads_from_its_three_splits(data, tmp_path):
    write_raw_files(tmp_path / "raw", data)
    datasets = [FB15k_237(tmp_path, split) for split in ("train", "val", "test")]
    for source in (datasets, tuple(dataset[0] for dataset in datasets)):
        graph = pygkge.load_graph(source)
        assert graph.own_split and graph.num_entities == 50
        for name, (part,) in zip(SPLITS, datasets, strict=True):
            assert sorted(graph.get_split(name).tolist()) == get_triples(part.edge_index, part.edge_type)


def test_wordnet18rr_loads_with_its_masks(data, tmp_path):
    write_raw_files(tmp_path / "raw", data)
    dataset = WordNet18RR(tmp_path)
    graph, test = pygkge.load_graph(dataset), dataset[0].edge_subgraph(dataset[0].test_mask)
    for loaded in (graph, pygkge.load_graph(tmp_path)):
        assert [len(loaded.get_split(name)) for name in SPLITS] == [250, 20, 30]
    assert sorted(graph.test.tolist()) == get_triples(test.edge_index, test.edge_type)


def test_rel_link_pred_dataset_loads_without_its_inverse_edges(data, tmp_path):
    write_raw_files(tmp_path / "FB15k-237/raw", data)
    graph = pygkge.load_graph(RelLinkPredDataset(str(tmp_path), "FB15k-237"))
    assert graph.num_relations == 3
    assert sorted(graph.train.tolist()) == get_triples(data.edge_index[:, :250], data.edge_type[:250])
    assert sorted(graph.test.tolist()) == get_triples(data.edge_index[:, 270:], data.edge_type[270:])


@pytest.mark.parametrize("train_negatives", [False, True])
@pytest.mark.parametrize("ratio", [0.0, 1.0])
def test_a_link_split_without_validation_edges(data, train_negatives, ratio):
    data.edge_label, data.x = data.edge_type.clone(), torch.randn(50, 40)
    transform = RandomLinkSplit(0.0, add_negative_train_samples=train_negatives, neg_sampling_ratio=ratio)
    graph = pygkge.load_graph(transform(data))
    assert (graph.num_relations, len(graph.test)) == (3, 60)
    facts = torch.cat([graph.train, graph.valid, graph.test])
    assert sorted(facts.tolist()) == get_triples(data.edge_index, data.edge_type)
    assert graph.to_data().x.equal(data.x)


def test_a_built_in_dataset_is_a_pyg_dataset(demo):
    dataset = pygkge.KnowledgeGraphDataset("demo")
    assert isinstance(dataset, Dataset) and (len(dataset), dataset.num_relations) == (1, 11)
    (batch,) = DataLoader(dataset)
    assert batch.edge_index[:, batch.train_mask].equal(demo.edge_index)
    graph = pygkge.load_graph(dataset)
    assert graph.dataset == "demo" and graph.test.equal(demo.test)
    assert pygkge.KnowledgeGraphDataset("demo", hetero=True)[0].num_edges == batch.num_edges


def test_dataset_transform_is_applied(demo):
    dataset = pygkge.KnowledgeGraphDataset("demo", lambda data: data.edge_subgraph(data.edge_type == 0))
    assert pygkge.load_graph(dataset).train.equal(demo.train[demo.train[:, 1] == 0])


def test_features_become_x():
    nodes = pd.DataFrame({"id": ["A::a", "B::b", "A::c"], "age": [10, None, 30], "team": ["x", "x", "y"]})
    facts = [("A::a", "r", "B::b"), ("B::b", "r", "A::c")]
    graph = pygkge.load_graph(facts, nodes=nodes, features=["age", "team:category"], split=(0, 0))
    expected = torch.tensor([[-1.0, 1, 0], [0, 1, 0], [1, 0, 1]])
    assert_close(graph.to_data().x, expected)
    assert_close(graph.to_hetero_data()["A"].x, expected[::2])
    text = TextEmbeddings(vectors=torch.eye(3).half(), columns=["bio"], model="encoder")
    assert_close(build_feature_matrix(graph.attributes, text), torch.cat([expected, torch.eye(3)], 1))
    assert pygkge.load_graph(facts, split=(0, 0)).to_data().x is None


@pytest.mark.parametrize("convert", [list, np.array, torch.tensor])
def test_ids_may_be_lists_or_arrays(demo, convert):
    assert demo.entities.decode(convert([2, 0])) == [demo.entities.labels[2], demo.entities.labels[0]]
    assert demo.entities.shown(convert([1])) == [demo.entities.labels[1]]
    assert demo.decode(convert(demo.train[:2].tolist())) == demo.decode(demo.train[:2])
    assert demo.decode(convert([])) == demo.entities.decode(convert([])) == []


def test_three_data_without_num_nodes_keep_the_nodes_that_train_lacks():
    parts = [Data(edge_index=torch.tensor([[i], [i + 1]])) for i in range(3)]
    assert pygkge.load_graph(parts).test.tolist() == [[2, 0, 3]]


def test_dataset_of_several_graphs_raises():
    with pytest.raises(pygkge.PygkgeError, match="3 graphs"):
        pygkge.load_graph(FakeDataset(3, 10))
