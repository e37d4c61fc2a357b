"""Synthetic graphs for pretraining the reranker. Each generator returns all true triples of its graph."""

import numpy as np
import pandas as pd
from numpy.random import Generator

Relations = dict[str, np.ndarray]
"""Each relation's ``[n, 2]`` heads and tails."""


def _sample_log_uniform(rng: Generator, low: float, high: float) -> int:
    return round(np.exp(rng.uniform(np.log(low), np.log(high))))


def _subsample(rng: Generator, pairs: np.ndarray, fraction: float) -> np.ndarray:
    return pairs[rng.random(len(pairs)) < fraction]


def _symmetrize(pairs: np.ndarray) -> np.ndarray:
    return np.concatenate([pairs, pairs[:, ::-1]])


def _compose(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the endpoints of the two-hop paths along ``first``, then ``second``."""
    left, right = pd.DataFrame(first, columns=["a", "b"]), pd.DataFrame(second, columns=["b", "c"])
    pairs = left.merge(right.groupby("b").head(12))[["a", "c"]].drop_duplicates().to_numpy()
    return pairs[pairs[:, 0] != pairs[:, 1]]


def _sample_tree_edges(rng: Generator, size: int) -> np.ndarray:
    """Return the (child, parent) edges of a path, a balanced tree or a random tree."""
    child = np.arange(1, size)
    styles = (
        child - 1,
        (child - 1) // rng.integers(2, 6),
        (rng.random(size - 1) ** rng.uniform(1, 3) * child),
    )
    return np.column_stack([child, styles[rng.integers(3)]]).astype(int)


def generate_typed_graph(rng: Generator) -> Relations:
    """Generate typed entities with latent vectors, relations sampled from those, and rule-derived ones."""
    sizes = [_sample_log_uniform(rng, 60, 1500)] + [
        _sample_log_uniform(rng, 4, 600) for _ in range(rng.integers(0, 6))
    ]
    node_types = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    centers = rng.normal(size=(_sample_log_uniform(rng, 3, 150), rng.integers(2, 10)))
    latent = centers[rng.integers(len(centers), size=sum(sizes))]
    latent = latent + rng.uniform(0, 0.6) * rng.normal(size=latent.shape)
    latent /= np.linalg.norm(latent, axis=1, keepdims=True)
    popularity, edge_lists = rng.normal(size=len(latent)) * rng.uniform(0, 1.5), []

    for _ in range(rng.integers(1, 9)):
        heads, tails = (
            node_types[rng.integers(len(node_types)) * (rng.random() < 0.6)],
            node_types[rng.integers(len(node_types))],
        )
        style = rng.choice(["one", "many", "mutual", "tree"], p=[0.4, 0.33, 0.2, 0.07])
        if style == "tree":
            edge_lists.append(heads[_sample_tree_edges(rng, len(heads))])
            continue
        tails = heads if style == "mutual" else tails
        heads = heads[latent[heads, 0] < rng.choice([2, 2, 0.3])] if len(heads) > 50 else heads
        rotation = np.linalg.qr(rng.normal(size=(latent.shape[1],) * 2))[0]
        query = latent[heads] if style == "mutual" or rng.random() < 0.5 else latent[heads] @ rotation
        affinity = rng.choice([0, 4, 10, 25, 80]) * query @ latent[tails].T + popularity[tails]
        affinity = np.where(heads[:, None] == tails, -np.inf, affinity + rng.gumbel(size=affinity.shape))
        count = (
            1
            if style == "one"
            else rng.poisson(_sample_log_uniform(rng, 1, 12) * np.exp(popularity[heads, None] / 2))
        )
        row, rank = np.nonzero(
            np.arange(len(tails)) < np.minimum(count, len(tails) // 2) + 0 * heads[:, None]
        )
        pairs = np.column_stack([heads[row], tails[(-affinity).argsort(1)[row, rank]]])
        reciprocal = _subsample(rng, pairs, rng.choice([1, 1, 1, 0.6, 0.2]))[:, ::-1]
        edge_lists.append(np.concatenate([pairs, reciprocal]) if style == "mutual" else pairs)

    for _ in range(rng.integers(0, 9)):
        first, second = (
            edge_lists[rng.integers(len(edge_lists))][:, :: rng.choice([1, -1])] for _ in range(2)
        )
        style = rng.choice(["copy", "divided", "path"], p=[0.2, 0.1, 0.7])
        if style == "divided":
            side = rng.random(len(latent))[first[:, 0]] < 0.5
            new = [first[side], first[~side]]
        else:
            pairs = first if style == "copy" else _compose(first, second)
            pairs = _subsample(rng, pairs[pairs[:, 0].argsort()][:8000], rng.choice([1, 1, 0.8, 0.4]))
            is_corrupted = rng.random(len(pairs)) < rng.choice([0, 0, 0.1, 0.3])
            pairs[is_corrupted, 1] = rng.permutation(pairs[:, 1])[is_corrupted]
            new = [pairs]
        edge_lists += [pairs for pairs in new if len(pairs) > 10]
    return {f"r{number}": pairs for number, pairs in enumerate(edge_lists)}


def generate_genealogy(rng: Generator) -> Relations:
    """Generate generations of couples and children, with a random subset of the kinship relations."""
    male, female, town_count = 0, 1, rng.integers(3, 40)
    first = 2 + town_count
    sex = list(rng.integers(2, size=first + _sample_log_uniform(rng, 20, 300)))
    home, generation = list(2 + rng.integers(town_count, size=len(sex))), np.arange(first, len(sex))
    couples, fathers, mothers = [], [], []
    for _ in range(rng.integers(2, 6)):
        men, women = (rng.permutation([p for p in generation if sex[p] == s]) for s in (male, female))
        first_child_id = len(sex)
        for man, woman in zip(men, women, strict=False):
            couples.append((man, woman))
            home[woman] = home[man]
            for _ in range(rng.poisson(2.4)):
                fathers.append((man, len(sex)))
                mothers.append((woman, len(sex)))
                sex.append(rng.integers(2))
                home.append(home[man] if rng.random() < 0.7 else 2 + rng.integers(town_count))
        generation = np.arange(first_child_id, len(sex))
    people, is_male = np.arange(first, len(sex)), np.array(sex) == male
    # Real genealogies are truncated, and record fewer mothers than fathers.
    father, mother = np.array(fathers), _subsample(rng, np.array(mothers), rng.choice([1, 1, 0.6]))
    parent = np.concatenate([father, mother])
    sibling = _compose(father[:, ::-1], father)
    relations = {
        "sex": np.column_stack([people, np.array(sex)[people]]),
        "home": np.column_stack([people, np.array(home)[people]]),
        "spouse": _symmetrize(np.array(couples)),
        "parent": parent,
        "child": parent[:, ::-1],
        "sibling": sibling,
        "brother": sibling[is_male[sibling[:, 0]]],
        "sister": sibling[~is_male[sibling[:, 0]]],
        "son": parent[is_male[parent[:, 1]], ::-1],
        "daughter": parent[~is_male[parent[:, 1]], ::-1],
        "grandparent": _compose(parent, parent),
        "uncle_or_aunt": _compose(sibling, parent),
    }
    keep_probability = rng.uniform(0.2, 0.8)
    return {"father": father, "mother": mother} | {
        k: v for k, v in relations.items() if rng.random() < keep_probability
    }


def generate_block_model(rng: Generator) -> Relations:
    """Generate a small, dense block model: the latent classes of two entities determine their relations."""
    size, count = _sample_log_uniform(rng, 30, 140), rng.integers(5, 40)
    head, tail = np.nonzero(~np.eye(size, dtype=bool))
    block = np.zeros(len(head), int)
    for _ in range(rng.integers(1, 4)):
        classes = rng.integers(2, 7)
        label = rng.integers(classes, size=size)
        table = rng.integers(classes**2, size=(classes, classes))
        by_difference = rng.random() < 0.5
        block = block * classes**2 + (
            (label[head] - label[tail]) % classes if by_difference else table[label[head], label[tail]]
        )
    block, pairs, edge_lists = np.unique(block, return_inverse=True)[1], np.column_stack([head, tail]), {}
    noise = rng.choice([0, 0.05, 0.15, 0.3])
    for layer in range(rng.choice([1, 1, 1, 2, 3])):
        primary, secondary = (rng.random((2, block.max() + 1)) ** 1.5 * count).astype(int)
        relation = np.where(rng.random(len(block)) < noise, secondary[block], primary[block])
        is_observed = (rng.random(block.max() + 1)[block] < rng.choice([1, 1, 0.5, 0.2])) | (
            block == block[0]
        )
        edge_lists |= {f"r{layer}-{r}": pairs[is_observed & (relation == r)] for r in range(count)}
    return edge_lists


def generate_random_graph(rng: Generator) -> Relations:
    """Generate uniformly random edges, optionally with an inverse relation; nothing else is predictable."""
    size, count = _sample_log_uniform(rng, 50, 3000), _sample_log_uniform(rng, 1, 12)
    edges = min(size * _sample_log_uniform(rng, 2, 25), size * size // 12) // count + 10
    edge_lists = {f"r{number}": rng.integers(size, size=(edges, 2)) for number in range(count)}
    return edge_lists | ({"inverse": edge_lists["r0"][:, ::-1]} if rng.random() < 0.3 else {})


def generate_tree(rng: Generator) -> Relations:
    """Generate a tree or a path, optionally with the inverse and grandparent relations."""
    parent = _sample_tree_edges(rng, _sample_log_uniform(rng, 30, 2000))
    parent = _subsample(rng, parent, rng.choice([1, 1, 0.99]))
    derived = {"child": parent[:, ::-1], "grandparent": _compose(parent, parent)}
    return {"parent": parent} | {name: pairs for name, pairs in derived.items() if rng.random() < 0.25}


def to_triple_table(relations: Relations) -> pd.DataFrame:
    """Return the unique triples of ``relations`` as a table."""
    frames = [
        pd.DataFrame({"head": pairs[:, 0], "relation": name, "tail": pairs[:, 1]})
        for name, pairs in relations.items()
        if len(pairs)
    ]
    return pd.concat(frames).drop_duplicates()
