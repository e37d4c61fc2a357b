"""The page's functions that need no browser, run with Node.js."""

import json
import shutil
import subprocess

import pytest
from fastapi.testclient import TestClient

import pygkge
from pygkge.server.app import STATIC_DIRECTORY, create_app

pytestmark = pytest.mark.skipif(shutil.which("node") is None, reason="requires Node.js")


def evaluate_expression(expression, summary=None):
    """Return the value of a JavaScript ``expression``, in which ``page`` is the module graph.js."""
    script = f"""
        import * as page from {json.dumps((STATIC_DIRECTORY / "graph.js").as_uri())};
        page.graph.summary = {json.dumps(summary)};
        console.log(JSON.stringify({expression}));
    """
    return json.loads(subprocess.check_output(["node", "--input-type=module", "--eval", script]))


def test_a_reason_is_split_at_steps_of_each_direction():
    assert evaluate_expression("page.parseReason('a -[knows]- b -[lives_in]-> c <-[owns]- d')") == [
        "a ",
        {"relation": "knows", "direction": 0},
        " b ",
        {"relation": "lives_in", "direction": 1},
        " c ",
        {"relation": "owns", "direction": -1},
        " d",
    ]


def test_both_directions_of_an_undirected_edge_have_one_key():
    run = pygkge.load(pygkge.load_graph([("a", "knows", "b"), ("a", "owns", "b")], undirected=["knows"]))
    summary = TestClient(create_app(run), base_url="http://localhost").get("/api/graph").json()
    rows = [
        {"head": head, "relation": relation, "tail": tail}
        for relation in ("knows", "owns")
        for head, tail in ("ab", "ba")
    ]
    keys = evaluate_expression(f"{json.dumps(rows)}.map(page.formatTripleKey)", summary)
    assert keys[0] == keys[1] and len(set(keys)) == 3
