"""The answer index and the batches that are sliced from it, compared with Python sets."""

import torch
from helpers import iterate_batches
from hypothesis import given, settings
from hypothesis import strategies as st

from pygkge.data.index import AnswerIndex
from pygkge.models import Batch
from pygkge.training.batches import Batches
from pygkge.training.negative_sampling import find_known_answers

few_examples = settings(max_examples=30, deadline=None, derandomize=True, database=None)


triple_lists = st.lists(
    st.tuples(st.integers(0, 5), st.integers(0, 1), st.integers(0, 5)), min_size=1, max_size=50
)


def add_inverses(triples):
    return {*triples, *((t, r + 2, h) for h, r, t in triples)}


@few_examples
@given(triple_lists, st.sets(st.integers(0, 5), min_size=1))
def test_answer_index_agrees_with_a_set(triples, candidates):
    index, expected_triples = AnswerIndex.build(torch.tensor(triples), 6, 2), add_inverses(triples)
    entity, relation = torch.cartesian_prod(torch.arange(6), torch.arange(4)).T
    queries = list(zip(entity.tolist(), relation.tolist(), strict=True))
    actual = [
        (*queries[row], answer) for row, answer in torch.stack(index.lookup(entity, relation), 1).tolist()
    ]
    assert actual == sorted(expected_triples)
    candidates = sorted(candidates)
    batch = Batch(entity, relation, entity[:0], entity[:0])
    coordinates = torch.stack(find_known_answers(batch, index, torch.tensor(candidates)), 1).tolist()
    assert sorted((*queries[row], candidates[column]) for row, column in coordinates) == sorted(
        f for f in expected_triples if f[2] in candidates
    )
    assert index.degree.tolist() == [sum(triple[0] == e for triple in expected_triples) for e in range(6)]


@few_examples
@given(triple_lists, st.integers(1, 9), st.integers(0, 3))
def test_an_epoch_contains_every_triple_once_in_each_direction(triples, batch_size, per_row):
    seen = []
    for batch in iterate_batches(
        Batches(AnswerIndex.build(torch.tensor(triples), 6, 2), batch_size, per_row)
    ):
        assert 0 < len(batch.head) <= batch_size
        assert not per_row or batch.row.bincount().max() <= per_row
        seen += torch.stack([batch.head[batch.row], batch.relation[batch.row], batch.tail], 1).tolist()
    assert sorted(map(tuple, seen)) == sorted(add_inverses(triples))
