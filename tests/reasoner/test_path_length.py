"""The path length chosen for a graph, and the path shown as a reason."""

import random

import pygkge
from pygkge.config.resolve import resolve_config


def create_dependency_facts():
    """Packages that depend on one hub and one library, and sometimes on that library's dependency too."""
    rng, facts = random.Random(0), []
    for i in range(30):
        facts += [(f"library{i}", "depends", f"base{i}"), (f"library{i}", "depends", "runtime")]
    for i in range(1, 300):
        facts += [(f"package{i}", "depends", "runtime"), (f"package{i}", "built_from", f"source{i}")]
        facts += [(f"package{i}", "maintained_by", f"team{i % 2}")]
        library = rng.randrange(30)
        facts += [(f"package{i}", "depends", f"library{library}")]
        facts += [(f"package{i}", "depends", f"base{library}")] * (rng.random() < 0.3)
    return [*facts, ("package0", "depends", "library0"), ("package0", "depends", "runtime")]


def test_the_reason_is_the_shortest_strong_path_even_if_long_paths_are_searched():
    run = pygkge.train(pygkge.load_graph(create_dependency_facts(), split=(0, 0)), "instant", path_hops=5)
    row = run.score_table([("package0", "depends", "base0")], explain=True).iloc[0]
    assert row["paths"][0]["path"] == row["reason"] == "package0 -[depends]-> library0 -[depends]-> base0"


def test_paths_are_long_in_a_tree_and_short_around_hubs():
    tree = pygkge.load_graph([(f"n{i}", "child_of", f"n{i // 3}") for i in range(1, 300)])
    stars = pygkge.load_graph(
        [(f"n{i}", relation, f"{relation}{i % 3}") for i in range(100) for relation in "ab"]
        + [(f"a{i}", "near", f"b{i}") for i in range(3)]
    )
    assert 2 * len(stars.train) / stars.num_entities < 6
    assert [resolve_config(graph, {}).path_hops for graph in (tree, stars)] == [5, 3]
