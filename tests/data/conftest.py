import pytest


@pytest.fixture
def write(tmp_path):
    """A function that writes a file under ``tmp_path`` and returns its path."""

    def write_file(content, name="graph.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_file


@pytest.fixture
def get_triples():
    """A function that returns a graph's triples, in all splits, as labels."""
    return lambda graph: {t for split in (graph.train, graph.valid, graph.test) for t in graph.decode(split)}
