"""Delimited files, DataFrames and queries: parsing, encodings and error locations."""

import gzip
import os
import random
from pathlib import Path

import pandas as pd
import pytest

from pygkge.data.load import load_graph
from pygkge.data.readers import delimited, source
from pygkge.data.readers.triples import read_queries, read_triples
from pygkge.errors import PygkgeError

TRIPLES = [["007", "knows", "7"], ["NA", "knows", "null"], ["Zoë", "likes", "1.0"], ["7", "knows", "NA"]]


def format_triples(delimiter, row="{0}|{1}|{2}", prefix=""):
    return (prefix + "".join(row.format(*triple) + "\n" for triple in TRIPLES)).replace("|", delimiter)


def read_rows(source, **options):
    return read_triples(source, **options).to_numpy().tolist()


@pytest.mark.parametrize("delimiter", "\t,;")
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("prefix", "row"),
    [
        ("", "{0}|{1}|{2}"),
        ("\ufeff", "{0}|{1}|{2}|"),
        ("\n \n", "{0}|{1}|{2}\n\n||\n "),
        ("# a comment\n", "|{0}|{1}|{2}"),
        ("\ufeffHEAD|Relation|tail\n", "{0}|{1}|{2}"),
        ("My graph||\n\nExported on Monday, 4 May, at noon\nsubject|predicate|object\n", "{0}|{1}|{2}"),
        ("personId:START_ID|type|:END_ID|:TYPE\n", "{0}|x|{2}|{1}"),
        ("~id|~from|~to|~label|weight:Double\n", "1|{0}|{2}|{1}|"),
        ("source|metaedge|target|note\n", "{0}|{1}|{2}"),
        ("source|Tail ID|relation_name|head_id\n", "wiki|{2}|{1}|{0}"),
        ("s|p|o\n", "{0}|{1}|{2}"),
        ("head_id:token|tail_id:token|relation_id:token\n", "{0}|{2}|{1}"),
        ("|0|1|2\n", "9|{0}|{1}|{2}"),
        ("0|1|2\n", "{0}|{1}|{2}"),
        ("4\n", "{0}|{1}|{2}"),
        ("node1|relation|node2|start|end\n", "{0}|{1}|{2}|1990|1995"),
        ("subject|relation|object|predicate\n", "{0}||{2}|{1}"),
        ("since|target|relation|source\n", "2020-01-05|{2}|{1}|{0}"),
        ("Source|Target|Type|Label\n", "{0}|{2}|Directed|{1}"),
    ],
)
def test_common_layouts(write, delimiter, newline, prefix, row):
    assert read_rows(write(format_triples(delimiter, row, prefix).replace("\n", newline))) == TRIPLES


def test_gzip_parquet_frames_and_lists(write, tmp_path):
    frame = pd.DataFrame(TRIPLES, columns=["From", "Type", "To"])[["To", "From", "Type"]].assign(weight=1.5)
    frame.to_parquet(tmp_path / "graph.parquet")
    compressed = write(gzip.compress(format_triples(",").encode()), "graph.csv.gz")
    for table in (
        compressed,
        tmp_path / "graph.parquet",
        frame,
        TRIPLES,
        iter(TRIPLES),
        pd.DataFrame(TRIPLES),
    ):
        assert read_rows(table) == TRIPLES
    assert read_rows([(1, 2, "x"), (1, 2, "x")]) == [["1", "2", "x"]] * 2


def test_quotes_are_syntax_in_csv_and_literal_in_tsv(write, caplog):
    assert (
        read_rows(write('"a"\t"r"\t"b"\n')) == [['"a"', '"r"', '"b"']] and "quotes are literal" in caplog.text
    )
    assert read_rows(write('"a, b",r,"say ""hi"""\n5" disk,r,c\n')) == [
        ["a, b", "r", 'say "hi"'],
        ['5" disk', "r", "c"],
    ]
    assert read_rows(write('head,relation,tail\n"a\nb",r,c\n')) == [["a\nb", "r", "c"]]
    assert read_rows(write('"a\tr\t"b, c, d"\nx\\n\tr\ty"\n')) == [
        ['"a', "r", '"b, c, d"'],
        ["x\\n", "r", 'y"'],
    ]


def test_spaces_belong_to_the_label_unless_every_delimiter_has_one(write, caplog):
    assert read_rows(write(format_triples(", "))) == TRIPLES
    assert read_rows(write("a\tr\tb\nb \tr\ta\n"))[1][0] == "b "
    assert "line 2: the spaces around 'b '" in caplog.text


@pytest.mark.parametrize("delimiter", "\t, ")
def test_arrow_parser_matches_python_parser(delimiter):
    rng, accepted_count = random.Random(0), 0
    cells = ["a", "é b", "", " ", "007", '"a"', '"a,""b"', '"', 'a"b', '"a"b', '"a\nb"', "\\", "#"]
    for _ in range(2000):
        rows = [list("hrt"), *(rng.choices(cells, k=rng.choice([3] * 8 + [0, 2, 4])) for _ in range(2))]
        layout = rng.choice(["\n", "\r\n", "\r"]).join(map(delimiter.join, rows)).encode(), delimiter, 1, 3
        if arrow_result := delimited._parse_regular(*layout):
            table, lines = delimited._parse_irregular("graph", *layout)
            assert (arrow_result[0].to_pylist(), list(arrow_result[1])) == (table.to_pylist(), list(lines))
            accepted_count += 1
    assert accepted_count > 10


def test_concatenated_files_may_each_have_a_byte_order_mark(write):
    assert read_rows(write(2 * format_triples(",", prefix="\ufeffhead|relation|tail\n"))) == 2 * TRIPLES


def test_skipped_lines_that_could_be_triples_warn(write, caplog):
    assert read_rows(write(format_triples(",", prefix="#tag|about|x\nsource|type|target\n"))) == TRIPLES
    assert "skipped the lines above" in caplog.text


def test_explicit_columns_and_encoding(write):
    path = write(format_triples(",", "{2},1,{0},{1}", "Illness,n,Drug,Effect\n").encode("utf-16"))
    assert read_rows(path, columns="drug,effect,illness", encoding="utf-16") == TRIPLES
    assert read_rows(write(format_triples("\t", "{2}|1|{0}|{1}")), columns=[3, 4, 1]) == TRIPLES
    assert read_rows(write(format_triples(",", prefix="tail,relation,head\n")), columns="1,2,3") == TRIPLES


def test_ambiguous_headers_warn(write, caplog):
    load_graph(write(format_triples(",", prefix="drug,effect,illness\n") + format_triples(",")))
    assert "line 1: read 'drug,effect,illness' as a triple" in caplog.text
    assert read_rows(write(format_triples(",", prefix="head,relation,tail\n") * 2)) == TRIPLES * 2
    assert "line 6: skipped a repeated header" in caplog.text
    assert read_rows(write("h,r,t\na,r,b\n"), columns="1,2,3") == [["h", "r", "t"], ["a", "r", "b"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a\tr\tb\n\nc\tr\n", "line 3: the tail is empty"),
        ("a\tr\nc\tr\td\n", "line 2: expected 2 cells as on line 1"),
        ("a,r,b\r\n\r\nc,,d\r\n", "line 3: the relation is empty"),
        ('title\nhead,relation,tail\n"a\nb",r,c\nd,r,\n', "line 5: the tail is empty"),
        ("a,r,b\nc,r,Paris, France\n", "line 2: expected 3 cells as on line 1, found 4"),
        ('a,r,b\nc,r,"d\ne,r,f\n', "line 2: a quoted cell is not closed"),
        ('a,r,b\n"Weird Al" Y,r,f\n', "line 2: a quoted cell is not closed"),
        ("a,b,c;r;d\n", "line 1: the delimiter is ambiguous"),
        ("h,r,t\na,r,b\n", "line 1: cannot tell"),
        ("subject,property,thing\na,r,b\n", "line 1: cannot tell"),
        ("a,r,b\nsource,type,target\n", "line 2: cannot tell"),
        (
            "head,relation,tail,label\na,r,b,0\na,r,c,maybe\n",
            "line 3: label column 'label' has the value 'maybe'; .*`--columns head,relation,tail,`",
        ),
        ("a,r,b\nZoë,r,b\n".encode("cp1252"), "line 2: not utf-8 text.*--encoding"),
        ("a,r,b\n".encode("utf-16-le"), "line 1: not text"),
        pytest.param(f"a,r,b\nc,r,{'x' * 70_000}\n", "line 2: the tail is over the limit", id="long"),
        pytest.param(f"a\tr\tb\nc\tr\t{'x' * 200_000}\n", "line 2: .* over the limit", id="longer"),
    ],
)
def test_errors_name_the_file_the_line_and_the_cause(write, content, message):
    with pytest.raises(PygkgeError, match=f"graph.txt, {message}"):
        load_graph(write(content))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([("a", "r", "b"), ("a", "r")], "row 2: expected"),
        ([("a", "r", "b"), ("a", "r", None)], "row 2: the tail is empty"),
        (pd.DataFrame({"target": ["b"], "who": ["a"], "weight": [1]}), "use --columns"),
        ("no-such-file.csv", "cannot read the file"),
        (5, "type int"),
    ],
)
def test_invalid_tables_raise(table, message):
    with pytest.raises(PygkgeError, match=message):
        read_triples(table)


def test_corrupt_and_oversized_files_raise(write, monkeypatch):
    compressed = gzip.compress(format_triples(",").encode() * 1000)
    for name in ("truncated.csv.gz", "graph.parquet"):
        with pytest.raises(PygkgeError, match="cannot read the file"):
            read_triples(write(compressed[:-20], name))
    monkeypatch.setattr(source, "MAX_BYTES", 10_000)
    with pytest.raises(PygkgeError, match="limit of 10,000 bytes"):
        read_triples(write(compressed, "bomb.csv.gz"))


def test_rdf(write, caplog):
    pytest.importorskip("pyoxigraph")
    assert read_rows(write("<x:a> <x:r> <x:b> <x:g> .\n", "graph.nq")) == [["x:a", "x:r", "x:b"]]
    turtle = write('@prefix : <x:> .\n:a :r :b, [ :r :c ] ; :name "A" .\n', "graph.ttl")
    assert len(read_rows(turtle)) == 3 and read_rows(turtle) == read_rows(turtle)
    load_graph(turtle)
    assert "not taken as features: x:name" in caplog.text
    with pytest.raises(PygkgeError, match=r"graph\.nt, line 2"):
        read_triples(write("<x:a> <x:r> <x:b> .\n<x:a> oops .\n", "graph.nt"))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("\tr\tNA\na\t?\tb\n\na\tr\n", [["-", "r", "NA"], ["a", "-", "b"], ["a", "r", "-"]]),
        ("a,r,\n?,r,b\n", [["a", "r", "-"], ["-", "r", "b"]]),
        ("Relation,Head\nr,007\n", [["007", "r", "-"]]),
        ("id,tail,relation\n1,b,r\n", [["-", "r", "b"]]),
        ("Questions,,\nhead,relation,tail\na,r,?\n", [["a", "r", "-"]]),
    ],
)
def test_queries(write, content, expected):
    assert read_queries(write(content)).fillna("-").to_numpy().tolist() == expected


@pytest.mark.parametrize("row", ["a,?,?", "a,r,b"])
def test_a_query_has_exactly_one_blank(write, row):
    with pytest.raises(PygkgeError, match="line 2: a query leaves one"):
        read_queries(write(f"a,r,?\n{row}\n"))


def test_real_yago_labels_read_exactly():
    path = Path(os.environ.get("PYGKGE_DATA", "none")) / "YAGO3-10" / "test.txt"
    if not path.exists():
        pytest.skip("needs YAGO3-10 under PYGKGE_DATA")
    assert read_rows(path) == [line.decode().split("\t") for line in path.read_bytes().splitlines()]
