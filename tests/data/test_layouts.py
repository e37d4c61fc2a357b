"""Each file layout gives the expected graph, or an error that suggests the correct ``--columns``."""

import bz2
import io
import json
import logging
import lzma
import re
import zipfile

import pandas as pd
import pytest

from pygkge.data.load import load_graph
from pygkge.data.readers import source
from pygkge.data.readers.triples import format_source_location, read_queries, read_triples
from pygkge.errors import PygkgeError

TRIPLES = [(f"cook{i % 9}", ("makes", "tastes")[i % 2], f"dish{i % 11}") for i in range(40)]
TRIPLES += [(f"cook{i}", "helps", f"cook{(i + 2) % 9}") for i in range(9)]
PAIRS = {(head, "linked_to", tail) for head, _, tail in TRIPLES}
FALSE_TRIPLES = [("cook1", "makes", "dish1"), ("cook2", "helps", "stranger")]
FRAME = pd.DataFrame(TRIPLES, columns=["head", "relation", "tail"])


def format_triples(row="{0},{1},{2}", prefix="", triples=TRIPLES):
    return prefix + "".join(
        row.format(*t, n=i, weight=i / 7 + 0.1, rating=i % 3 + 2) + "\n" for i, t in enumerate(triples)
    )


def create_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("g.txt", format_triples("{0} {1} {2}")),
        ("g.txt", format_triples("  {0}   {1} {2} ", "% made by hand\n")),
        ("g.txt", format_triples("{0}|{1}|{2}")),
        ("g.tsv.bz2", bz2.compress(format_triples().encode())),
        ("g.csv.xz", lzma.compress(format_triples().encode())),
        ("g.zip", create_zip({"data/g.csv": format_triples(), "README": "hello", "__MACOSX/g": ""})),
        ("g.jsonl", FRAME[["tail", "head", "relation"]].to_json(orient="records", lines=True)),
        ("g.jsonl", "\n".join(map(json.dumps, TRIPLES))),
    ],
    ids=range(8),
)
def test_delimiters_compressions_and_json_lines(write, get_triples, caplog, name, content):
    assert get_triples(load_graph(write(content, name))) == set(TRIPLES) and not caplog.text


def test_spreadsheets_and_parquet_directories(tmp_path, get_triples):
    pytest.importorskip("openpyxl")
    FRAME.to_excel(tmp_path / "g.xlsx", startrow=2, startcol=1)
    FRAME.to_parquet(tmp_path / "parts", partition_cols=["relation"])
    for name in ("g.xlsx", "parts"):
        assert get_triples(load_graph(tmp_path / name)) == set(TRIPLES)
    assert format_source_location(read_triples(tmp_path / "g.xlsx"), 0).endswith("g.xlsx, line 4")


@pytest.mark.parametrize(
    ("name", "compress"),
    [("g.bz2", bz2.compress), ("g.xz", lzma.compress), ("g.zip", lambda content: create_zip({"g": content}))],
)
def test_every_compression_has_the_size_limit(write, monkeypatch, name, compress):
    content = compress(format_triples().encode() * 100)
    with pytest.raises(PygkgeError, match="cannot read the file"):
        load_graph(write(content[:-30], name))
    monkeypatch.setattr(source, "MAX_BYTES", 10_000)
    with pytest.raises(PygkgeError, match="limit of 10,000 bytes"):
        load_graph(write(content, name))


@pytest.mark.parametrize(
    "content",
    [
        format_triples("{0}\t{2}"),
        format_triples("{0}\t{2}", "# A graph from a to b\n# FromNodeId\tToNodeId\n"),
        format_triples("{0},{2},{weight}", "source,target,weight\n"),
        format_triples("{2},x,{0}", ":END_ID,note:IGNORE,:START_ID\n"),
    ],
    ids=range(4),
)
def test_pairs_get_the_default_relation(write, get_triples, content):
    assert get_triples(load_graph(write(content))) == PAIRS


def test_entities_may_be_named_like_headers(write):
    assert len(load_graph(write("node1,node2\nnode2,node3\n")).train) == 2
    assert len(load_graph(write("entity1,likes,entity2\nentity3,knows,entity4\n")).train) == 2


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (format_triples("{0},{2},{1}"), set(TRIPLES)),
        (format_triples("{1},{0},{2}"), set(TRIPLES)),
        (format_triples("{0},{2},{1}", "who,what,how\n"), set(TRIPLES)),
        (format_triples("{0},{2},{weight}"), PAIRS),
        (format_triples("{0},{2},{rating}"), PAIRS),
        (format_triples("{0},{2},1") + "cook1,stranger,-1\n", PAIRS),
        (format_triples("{0},{1},{2},wiki", "subject,relation,target,source\n"), set(TRIPLES)),
        (format_triples("{0},{1},{2},wiki", "drug,relation,target,source\n"), set(TRIPLES)),
        (format_triples("{0},{2},{1}", "source,target,verb\n"), set(TRIPLES)),
        (format_triples("{0},{2},{1},x", "source,target,type,label\n"), set(TRIPLES)),
        (format_triples("{0},{1},{2},wiki,web", "from,rel,to,source,target\n"), set(TRIPLES)),
    ],
    ids=range(11),
)
def test_ambiguous_layout_error_suggests_the_correct_columns(write, get_triples, content, expected):
    with pytest.raises(PygkgeError) as error:
        load_graph(write(content))
    suggested_columns = re.search(r"--columns ([\w,]*\w)", str(error.value))[1]
    assert get_triples(load_graph(write(content), columns=suggested_columns)) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (format_triples("{0},{1},{2},1990,1995-01-02", "who,relation,what,start,end\n"), "contain dates"),
        (format_triples("{0},{1},{2},{weight}"), "4 columns"),
        (format_triples("{0},{1},{2},x", "head,relation,tail,tail\n"), "two columns are named 'tail'"),
    ],
    ids=range(3),
)
def test_undetectable_layouts_raise(write, content, message):
    with pytest.raises(PygkgeError, match=message):
        load_graph(write(content))


@pytest.mark.parametrize(
    ("column", "true", "false"),
    [
        ("", "1", "0"),
        ("", "+1", "-1"),
        ("label", "1.0", "0.0"),
        ("negated", "", "True"),
        ("Modifier", "", "Not"),
    ],
)
@pytest.mark.parametrize("columns", [None, "1,2,3"])
def test_rows_labeled_false_are_known_negatives(write, get_triples, caplog, column, true, false, columns):
    caplog.set_level(logging.INFO, "pygkge")
    header = f"head,relation,tail,{column}\n" if column else ""
    path = write(
        format_triples("{0},{1},{2}," + true, header)
        + format_triples("{0},{1},{2}," + false, triples=FALSE_TRIPLES)
    )
    graph = load_graph(path, columns=columns)
    assert get_triples(graph) == set(TRIPLES) and graph.decode(graph.negatives["train"]) == FALSE_TRIPLES
    assert "49 triples, 21 entities, 3 relations, 2 known false triples; for example ('cook" in caplog.text
    assert len(read_triples(path)) == 51


def test_unrecognized_label_columns_and_contradictions_warn(write, get_triples, caplog):
    path = write("head,relation,tail,ok\na,r,b,1\na,r,c,0\na,r,b,0\n")
    assert len(get_triples(load_graph(path))) == 2 and "pass `--columns head,relation,tail,ok`" in caplog.text
    graph = load_graph(path, columns="head,relation,tail,ok")
    assert get_triples(graph) == {("a", "r", "b")} and graph.decode(graph.negatives["train"]) == [
        ("a", "r", "c")
    ]
    assert "both true and false" in caplog.text
    assert len(get_triples(load_graph(write("h,p,t,label\na,r,b,1\na,r,c,0\n"), columns="h,p,t,"))) == 2


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (":START_ID(Cook),:END_ID(Dish),:TYPE\n1,1,makes\n", None),
        ("relation,x_id,x_type,y_id,y_type\nmakes,1,Cook,1,Dish\n", None),
        ("head,head_type,relation,tail,tail_type\n1,Cook,makes,Dish::1,Dish\n", None),
        ("a_id,a_type,how,b_id,b_type\n1,Cook,makes,1,Dish\n", "a_id,how,b_id"),
        ("cook_id,how,dish_id\n1,makes,1\n", "cook_id(Cook),how,dish_id(Dish)"),
    ],
)
def test_ids_of_different_types_stay_distinct(write, get_triples, content, columns):
    graph = load_graph(write(content), columns=columns)
    assert get_triples(graph) == {("Cook::1", "makes", "Dish::1")} and graph.node_types.labels == [
        "Cook",
        "Dish",
    ]


def test_ids_that_may_be_of_two_types_warn(caplog):
    load_graph(pd.DataFrame({"reader_id": [1, 2], "film_id": [2, 3]}))
    assert "--columns 'reader_id(reader),,film_id(film)'" in caplog.text


def test_whole_floats_are_integers(tmp_path):
    frame = pd.DataFrame({"head": [2, 10**12], "relation": "r", "tail": [1e12, 2.0]})
    frame.to_parquet(tmp_path / "g.parquet")
    for table in (frame, tmp_path / "g.parquet", [(2, "r", 1e12), (10**12, "r", 2.0)]):
        assert load_graph(table).entities.labels == ["2", "1000000000000"]


@pytest.mark.parametrize(
    ("a", "b"), [("Zo\xeb", "Zoe\u0308"), ("a b", "a\xa0b"), ("a", "a\xa0"), ("2", "2.0")]
)
def test_near_duplicate_labels_warn(caplog, a, b):
    load_graph([(a, "r", "x")])
    assert not caplog.text
    assert load_graph([(a, "r", b)]).num_entities == 2 and "look alike" in caplog.text


def test_source_locations_survive_rereading_a_frame(write):
    frame = read_queries(write("# mine\nhead,relation,tail\na,r,?\n\n?,r,b\n"))
    assert format_source_location(read_queries(frame), 1).endswith("graph.txt, line 5")
    assert format_source_location(read_triples(FRAME), 2) == "DataFrame, row 3"
