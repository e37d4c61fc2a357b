"""Fixtures of the inference tests."""

from pathlib import Path

import pytest

import pygkge

PEOPLE = Path(__file__).parents[2] / "examples/people.csv"


@pytest.fixture(scope="module")
def people_run():
    return pygkge.load(PEOPLE)
