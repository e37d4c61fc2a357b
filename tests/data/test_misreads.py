"""Inputs that could be misread give the expected graph, or an error that suggests the correct option."""

import gzip
import random
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pygkge
from pygkge import PygkgeError, load_graph

TRIPLES = [(f"cook{i % 9}", ("makes", "tastes")[i % 2], f"dish{i % 11}") for i in range(40)]
XSD = "http://www.w3.org/2001/XMLSchema#"


def format_rows(rows, header="", delimiter=","):
    return header + "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def get_suggested_columns(source):
    with pytest.raises(PygkgeError) as error:
        load_graph(source)
    return re.search(r"--columns ([\w,]*\w)", str(error.value))[1]


def sample_pairs(user_count, item_count, pair_count):
    codes = random.Random(0).sample(range(user_count * item_count), pair_count)
    return [divmod(code, item_count) for code in codes]


@pytest.mark.parametrize("header", ["", "member,album,amount\n"])
@pytest.mark.parametrize(
    ("user_count", "item_count", "sample_value"),
    [
        (30, 200, lambda rng: rng.randint(1, 900)),
        (200, 30, lambda rng: rng.randint(1, 900)),
        (300, 6, lambda rng: rng.randint(10**9, 2 * 10**9)),
        (40, 40, lambda rng: rng.choice([1, 1.5, 2, 2.5, 3])),
        (40, 40, lambda rng: rng.randint(1, 5)),
    ],
    ids=["many items", "few items", "timestamps", "half stars", "stars"],
)
def test_two_ids_and_a_number_are_not_a_triple(
    write, get_triples, header, user_count, item_count, sample_value
):
    rng, pairs = random.Random(0), sample_pairs(user_count, item_count, 600)
    path = write(format_rows([(*pair, sample_value(rng)) for pair in pairs], header))
    columns = get_suggested_columns(path)
    assert columns == ("member,album" if header else "1,2")
    assert get_triples(load_graph(path, columns=columns)) == {(str(u), "linked_to", str(i)) for u, i in pairs}


@pytest.mark.parametrize(("entity_count", "relation_count"), [(14, 50), (100, 25), (3000, 200), (9000, 3)])
def test_triples_of_numeric_ids_load(write, entity_count, relation_count):
    ids = np.random.default_rng(0).integers([entity_count, relation_count, entity_count], size=(4000, 3))
    for source in (write(format_rows(ids.tolist())), ids, ids.tolist()):
        assert load_graph(source, split=(0, 0)).num_relations == relation_count


def test_a_weight_column_in_a_dataframe_is_not_the_tail():
    frame = pd.DataFrame({"who": [1, 2], "what": [2, 3], "rating": [1, 2]})
    assert get_suggested_columns(frame) == "who,what"


def test_relation_last_list_raises_but_an_update_with_known_relations_does_not(get_triples):
    rows = [(head, tail, relation) for head, relation, tail in TRIPLES]
    assert get_triples(load_graph(rows, columns=get_suggested_columns(rows))) == set(TRIPLES)
    run = pygkge.load([(f"old{j}", f"r{i}", f"value{j}") for i in range(9) for j in range(20)])
    new = [(f"new{j}", f"r{i}", f"value{i}") for i in range(9) for j in range(2)]
    assert set(new) <= get_triples(pygkge.update(run, new).graph)


def test_words_above_numbers_are_a_header_even_with_numbered_columns(write, get_triples, caplog):
    path = write(format_rows([(i, i + 1, 5, 99) for i in range(5)], "fanId,clubId,a,b\n"))
    with pytest.raises(PygkgeError, match="'fanId', 'clubId', 'a', 'b'"):
        load_graph(path)
    assert len(get_triples(load_graph(path, columns="1,2"))) == 5 and "are read as one entity" in caplog.text


def test_a_header_may_name_only_the_relation(write, get_triples):
    assert get_triples(load_graph(write(format_rows(TRIPLES, "Cook,Predicate,Dish\n")))) == set(TRIPLES)


def test_a_key_column_may_be_the_relation_but_a_description_is_not(write, get_triples):
    path = write(format_rows([(h, t, r) for h, r, t in TRIPLES], "source,target,key\n"))
    assert get_triples(load_graph(path, columns=get_suggested_columns(path))) == set(TRIPLES)
    path = write(format_rows([(h, t, f"{h} cooked {t}") for h, _, t in TRIPLES], "source,target,note\n"))
    assert get_triples(load_graph(path)) == {(head, "linked_to", tail) for head, _, tail in TRIPLES}


@pytest.mark.parametrize("header", ["head,relation,tail,sign\n", "head,relation,tail,y\n", ""])
def test_a_sign_or_a_coordinate_is_not_a_label_column(write, get_triples, caplog, header):
    rows = [(*triple, 1 if triple[1] == "makes" else -1) for triple in TRIPLES]
    assert get_triples(load_graph(write(format_rows(rows, header)))) == set(TRIPLES)
    assert "every row is read as true" in caplog.text


def test_a_label_may_start_like_a_comment(write, get_triples):
    rows = [("# 1 chef", "makes", "soup"), ("% fat", "measures", "dish1"), *TRIPLES]
    assert get_triples(load_graph(write(format_rows(rows, "# A comment, with commas, in it\n")))) == set(rows)


def test_extra_cells_are_dropped_only_on_request(write, get_triples, caplog):
    path = write(format_rows([*TRIPLES[:-1], (*TRIPLES[-1], "since", 1990)]))
    with pytest.raises(PygkgeError, match=r"line 40: .*adjacency list.*--columns"):
        load_graph(path)
    assert (
        get_triples(load_graph(path, columns="1,2,3")) == set(TRIPLES) and "line 40: dropped" in caplog.text
    )


def test_incomplete_rows_are_counted_and_can_be_skipped(write, get_triples, caplog):
    rows = [(*triple, 2) for triple in [("a", "", "b"), *TRIPLES, ("c", "makes", " ")]]
    path = write(format_rows(rows, "head,relation,tail,weight\n"))
    with pytest.raises(PygkgeError, match=r"line 2: .* 2 of 42 rows .*--skip-incomplete"):
        load_graph(path)
    assert get_triples(load_graph(path, skip_incomplete=True, weight="weight")) == set(TRIPLES)
    assert "skipped the 2 of 42 rows" in caplog.text


@pytest.mark.parametrize("delimiter", "\t ")
def test_sif_has_a_triple_for_each_target(write, get_triples, delimiter):
    path = write(format_rows([("a", "pp", "b", "c"), ("alone",), ("b", "pd", "c")], "", delimiter), "g.sif")
    assert get_triples(load_graph(path)) == {("a", "pp", "b"), ("a", "pp", "c"), ("b", "pd", "c")}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("# dump\n<x:a> <x:r> <x:b> .\n", "N-Triples"),
        ("@prefix : <x:> .\n:a :r :b.\n", "Turtle"),
        ('{"head": "a", "relation": "r", "tail": "b"}\n', "JSON"),
        ("format-version: 1.4\n\n[Term]\nid: X:1\n", "OBO"),
        ("*Vertices 2\n*Arcs\n1 2\n", "Pajek"),
        ("digraph G {\na -> b\n}\n", "DOT"),
        ("1 2 3 4 5\n2 3\n3 1 4\n", "adjacency list"),
        ("甲,认识,乙\n".encode("gbk"), r"--encoding.*cp1252.*gbk.*an incorrect encoding corrupts"),
    ],
)
def test_unsupported_format_error_names_the_format(write, content, message):
    with pytest.raises(PygkgeError, match=message):
        load_graph(write(content))


def test_name_columns_give_display_names(write):
    header = "relation,x_id,x_type,x_name,y_id,y_type,y_name\n"
    graph = load_graph(write(header + "makes,1,cook,Ada,1,dish,soup\n"))
    assert graph.entities.decode(graph.entities.encode(["Ada", "soup"])) == ["cook::1", "dish::1"]


def test_id_maps_name_entities_and_relations_unless_the_triples_have_the_names(write):
    write("0\tNew York\n1\tUSA\n", "entities.dict")
    write("0\tpart of\n", "relations.dict")
    graph = load_graph(write("0\t0\t1\n", "train.txt").parent)
    assert (graph.entities.names, graph.relations.names) == (["New York", "USA"], ["part of"])
    write("0\t1\n1\t0\n", "entities.dict")
    assert load_graph(write("0\tpart of\t1\n", "train.txt").parent).entities.names is None


def test_openke_ignores_its_further_test_files(write, get_triples):
    for name, content in (("entity2id", "a\t0\nb\t1"), ("relation2id", "r\t0"), ("train2id", "0 1 0")):
        write(f"1\n{content}\n", f"{name}.txt")
    write("1\n2\t1 0 0\n", "test2id_all.txt")
    assert get_triples(load_graph(write("1\n1 0 0\n", "test2id.txt").parent)) == {
        ("a", "r", "b"),
        ("b", "r", "a"),
    }


def test_a_numpy_array_keeps_its_ids_unless_they_are_labels():
    ids = np.array([[5, 1, 0], [0, 0, 2]])
    assert load_graph(ids).train.tolist() == ids.tolist()
    assert load_graph(ids + 10**6).entities.labels == ["1000005", "1000000", "1000002"]


def test_a_list_of_dicts_is_a_table(get_triples):
    records = [{"object": t, "subject": h, "predicate": r} for h, r, t in TRIPLES]
    assert get_triples(load_graph(records)) == set(TRIPLES)


def test_json_numbers_keep_their_source_text(write):
    path = write('{"head": 3.10, "relation": "after", "tail": 3.1}\n', "g.jsonl")
    assert load_graph(path).entities.labels == ["3.10", "3.1"]


def test_a_list_cell_raises(write, tmp_path):
    frame = pd.DataFrame({"head": ["a"], "relation": ["r"], "tail": [["b", "c"]]})
    frame.to_parquet(tmp_path / "g.parquet")
    for source in (
        frame,
        tmp_path / "g.parquet",
        write(frame.to_json(orient="records", lines=True), "g.jsonl"),
    ):
        with pytest.raises(PygkgeError, match="1: the tail is a list"):
            load_graph(source)


@pytest.mark.parametrize(
    ("heads", "expected"),
    [
        (pa.array([Decimal(100), Decimal("0.1")], pa.decimal128(38, 10)), ["100", "0.1"]),
        (pa.array([100, 0.1], pa.float32()), ["100", "0.1"]),
        (pa.array([b"100", b"\xff\x00"]), ["100", "ff00"]),
    ],
    ids=["decimal", "float32", "binary"],
)
def test_parquet_types_do_not_change_a_label(tmp_path, heads, expected):
    pq.write_table(
        pa.table({"head": heads, "relation": ["r", "r"], "tail": [100, 100]}), tmp_path / "g.parquet"
    )
    assert load_graph(tmp_path / "g.parquet").entities.labels == expected


def test_neo4j_header_options_are_ignored(write):
    nodes = write("cookId:ID(Cook){id-type:long},name\n1,Ada\n2,Bo\n", "nodes.csv")
    graph = load_graph(write(":START_ID(Cook){id-type:long},:END_ID(Cook),:TYPE\n1,2,HELPS\n"), nodes=nodes)
    assert graph.entities.names == ["Ada", "Bo"]


def test_a_summary_row_is_skipped_unless_an_edge_uses_it(write, caplog):
    nodes = write("id,size\na,1\nTotal,2\nGrand Total,3\n", "nodes.csv")
    assert load_graph([("a", "r", "Total")], nodes=nodes).entities.labels == ["a", "Total"]
    assert "line 4: skipped 1 summary rows" in caplog.text


def test_date_error_mentions_serial_numbers(write):
    with pytest.raises(PygkgeError, match="serial number"):
        load_graph([("a", "r", "b")], nodes=write("id,born\na,36526\nb,40000\n"), features="born:date")


def test_only_a_sheets_text_cells_may_group_thousands_by_points(tmp_path):
    pytest.importorskip("openpyxl")
    pd.DataFrame({"id": ["a", "b"], "text": ["1.250", 7], "number": [1.125, 7]}).to_excel(tmp_path / "n.xlsx")
    with pytest.raises(PygkgeError, match="parsed in two ways"):
        load_graph([("a", "r", "b")], nodes=tmp_path / "n.xlsx", features="text")
    graph = load_graph([("a", "r", "b")], nodes=tmp_path / "n.xlsx", features="number")
    assert graph.attributes.numbers[:, 0].tolist() == [1.125, 7]


def test_a_distant_blank_cell_does_not_enlarge_a_sheet(tmp_path, get_triples):
    workbook = pytest.importorskip("openpyxl").Workbook()
    for row in TRIPLES:
        workbook.active.append(row)
    workbook.active["XFD50000"] = " "
    workbook.save(tmp_path / "g.xlsx")
    assert get_triples(load_graph(tmp_path / "g.xlsx")) == set(TRIPLES)


def test_json_keys_that_differ_in_every_row_do_not_multiply_the_cells(write):
    line = '{{"head": "a{0}", "relation": "r", "tail": "b", "extra": {{"key{0}": 1}}}}\n'
    assert len(load_graph(write("".join(map(line.format, range(30_000))), "g.jsonl")).entities) == 30_001


@pytest.mark.parametrize(
    ("name", "create_content"),
    [
        ("g.csv.gz", lambda: gzip.compress(b"a,r,b\n" + b"\n" * 2**24)),
        ("g.csv", lambda: "head,relation,tail" + ",x" * 5000 + "\n" + "a,r,b\n" * 20_000),
        ("g.csv.gz", lambda: gzip.compress(b"a,r,b\nc,r,d" + b"," * 2**24)),
        ("g.jsonl.gz", lambda: gzip.compress(b"[" + b"0," * 2**24 + b"0]")),
    ],
    ids=["empty rows", "empty columns", "one long row", "one long array"],
)
def test_a_small_file_over_the_cell_limit_raises(write, name, create_content):
    with pytest.raises(PygkgeError, match="over the limit"):
        load_graph(write(create_content(), name))


class TestRdf:
    @pytest.fixture(autouse=True)
    def rdf(self):
        return pytest.importorskip("pyoxigraph")

    @pytest.mark.parametrize("extension", ["trig", "n3", "rdf", "owl", "jsonld"])
    def test_every_syntax_loads(self, rdf, write, get_triples, extension):
        triple = ("http://example.org/a", "http://example.org/r", "http://example.org/b")
        syntax = rdf.RdfFormat.from_extension(extension.replace("owl", "rdf"))
        content = rdf.serialize([rdf.Triple(*map(rdf.NamedNode, triple))], format=syntax)
        assert get_triples(load_graph(write(content, f"g.{extension}"))) == {triple}

    def test_an_invalid_iri_is_a_label(self, write, get_triples):
        assert get_triples(load_graph(write("<x:a> <x:r> <x:5%[1]> .\n", "g.nt"))) == {
            ("x:a", "x:r", "x:5%[1]")
        }

    def test_dates_of_xml_schema_are_kept(self, write, caplog):
        dates = {
            '"1999-12-31T24:00:00"^^:dateTime': 2000,
            '"2000-01-01T02:00:00+02:00"^^:dateTime': 2000,
            '"1850Z"^^:gYear': 1850,
            '"2001-01-05:00"^^:gYearMonth': 2001,
            '"-0500-01-01Z"^^:date': -500,
        }
        statements = "".join(f"<x:{i}> <x:r> <x:0> ; <x:at> {date} .\n" for i, date in enumerate(dates))
        graph = load_graph(write(f"@prefix : <{XSD}> .\n{statements}", "g.ttl"), split=(0, 0))
        assert graph.attributes.numbers[:, 0].tolist() == list(dates.values()) and not caplog.text

    @pytest.mark.parametrize(
        ("name", "create_content"),
        [
            ("g.ttl", lambda: "<a> <r> " + "<<( <a> <r> # >>\n" * 50_000 + "<b>" + " )>>" * 50_000 + " ."),
            ("g.ttl", lambda: f"@prefix : <x:{'a' * 60_000}> .\n" + ":a :r :b .\n" * 20_000),
            ("g.jsonld", lambda: '{"x:r": ' * 50_000 + "1" + "}" * 50_000),
            ("g.rdf", lambda: '<!DOCTYPE r [<!ENTITY a "x"><!ENTITY b "&a;&a;">]><r>&b;</r>'),
        ],
        ids=["triple terms", "prefix", "JSON-LD", "XML entities"],
    )
    def test_excessive_nesting_or_expansion_raises(self, write, name, create_content):
        with pytest.raises(PygkgeError, match=r"nested|expand"):
            load_graph(write(create_content(), name))


def test_commands_accept_skip_incomplete(cli, write):
    path = write(format_rows([*TRIPLES, ("a", "makes", "")]))
    cli("stats", path, fails="--skip-incomplete")
    assert "cook0" in cli(
        "predict", path, "--relation", "makes", "--tail", "dish1", "--skip-incomplete", "--include-known"
    )
    cli("train", "--dataset", path, "--model", "instant", "--skip-incomplete", "--out", "run")
    cli("update", "run", "--dataset", write("b,makes,c\nd,makes,\n", "new.csv"), "--out", "updated")
    assert pygkge.load("updated").graph.entities.labels[-2:] == ["b", "c"]


def test_a_header_above_numbers_may_end_in_a_delimiter(write, get_triples):
    graph = load_graph(write(format_rows([(i, i + 10, "") for i in range(4)], "member,album,\n")))
    assert get_triples(graph) == {(str(i), "linked_to", str(i + 10)) for i in range(4)}


def test_any_space_may_group_a_weights_thousands(write, get_triples):
    path = write("head,relation,tail,weight\na,r,b,1\xa0200.5\na,r,c,2\u202f000\nb,r,c,900\n")
    assert get_triples(load_graph(path, weight="weight", min_weight=1000)) == {
        ("a", "r", "b"),
        ("a", "r", "c"),
    }


@pytest.mark.parametrize("spelling", ["Makes", "makes."])
def test_relations_that_differ_only_by_case_or_a_period_warn(caplog, spelling):
    assert load_graph([*TRIPLES, ("cook1", spelling, "dish2")]).num_relations == 3
    assert "kept as two relations" in caplog.text
