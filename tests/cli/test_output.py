from pygkge.cli.output import format_table_lines


def test_numbers_are_right_aligned_and_labels_stay_text():
    rows = [["007", 0.5, 12, True], ["1e3", float("nan"), 3, False], [" 1.50\x1b", 10.0, 138, None]]
    assert format_table_lines(["label", "confidence", "n", "known"], rows) == [
        "label      confidence    n  known",
        "007            0.5000   12  yes",
        "1e3                 -    3  no",
        " 1.50\\x1b     10.0000  138  -",
    ]


def test_an_empty_table_has_only_its_header():
    assert format_table_lines(["head", "score"], []) == ["head  score"]
