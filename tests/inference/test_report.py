"""The HTML report and its figures."""

import re
from pathlib import Path

import pygkge
from pygkge.report import drawing
from pygkge.report.reliability import compute_reliability_curve
from pygkge.runs.load import create_instant_run

PEOPLE = Path(__file__).parents[2] / "examples/people.csv"
ROLES = ["head", "relation", "tail"]


def test_evidence_arrows_have_the_direction_of_their_triples(people_run):
    triples = [("Noah Abbott", "parent_of", "Rosa Abbott"), ("Noah Abbott", "lives_in", "Ashford")]
    answer = dict(zip(ROLES, ("Rosa Abbott", "lives_in", "Ashford"), strict=True))
    layout = drawing.compute_evidence_layout(
        people_run.graph, answer | {"paths": [{"triples": triples, "confidence": 1}], "look_alikes": []}
    )

    def get_box_name_at(y):
        return next(box["name"] for box in layout["boxes"] if y in (box["y"], box["y"] + drawing.BOX_HEIGHT))

    assert [
        (get_box_name_at(e["ends"][0]), e["name"], get_box_name_at(e["ends"][1])) for e in layout["edges"]
    ] == triples


def test_the_report_has_its_figures_and_lists(tmp_path):
    pygkge.write_report(PEOPLE, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert page.count('class="evidence"') == 12 and "Fraction of facts by probability" in page
    assert [part.count("<li") for part in re.findall("<ol>.*?</ol>", page, re.DOTALL)] == [10, 10, 10]
    assert not re.search("src=|href=|url\\(", page)


def test_the_reliability_curve_detects_overconfidence(demo, monkeypatch):
    def compute_mean_overconfidence(points):
        return sum(point["predicted"] - point["observed"] for point in points) / len(points)

    reasoner = create_instant_run(demo).reasoner
    baseline, log_odds = (
        compute_mean_overconfidence(compute_reliability_curve(reasoner)),
        type(reasoner).compute_log_odds,
    )
    monkeypatch.setattr(type(reasoner), "compute_log_odds", lambda *arguments: log_odds(*arguments) + 3)
    assert abs(baseline) < 0.2 < compute_mean_overconfidence(compute_reliability_curve(reasoner))
