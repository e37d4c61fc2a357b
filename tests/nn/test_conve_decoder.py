import pytest
import torch
from reference_layers import ReferenceDecoder, concatenate_projections
from torch.testing import assert_close

from pygkge.errors import PygkgeError
from pygkge.nn import ConvEDecoder, conve
from pygkge.ops.dropout import dropout


def create_decoder(dim=20):
    decoder = ConvEDecoder(dim, 4, 0, 0, 0).double()
    for norm in (decoder.feature_norm, decoder.hidden_norm):
        for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            torch.nn.init.uniform_(tensor, 0.2, 1)
    return decoder


def create_features(row_count, dim=20):
    return (torch.randn(row_count, dim, dtype=torch.double) + 0.5).requires_grad_()


def assert_matches(decoder, reference, entity, relation, entity_index=None, relation_index=None):
    actual = decoder(entity, relation, entity_index, relation_index)
    expected = reference(
        entity if entity_index is None else entity[entity_index],
        relation if relation_index is None else relation[relation_index],
    )
    assert_close(actual, expected)
    grad_output = torch.randn_like(actual)
    assert_close(
        *(
            torch.autograd.grad(y, (entity, relation), grad_output, retain_graph=True)
            for y in (actual, expected)
        )
    )
    actual.backward(grad_output)
    expected.backward(grad_output)
    assert_close(
        concatenate_projections([p.weight.grad for p in decoder.projections], 4), reference.projection.grad
    )
    for name, module in reference.named_children():
        actual_module = getattr(decoder, name)
        assert_close(actual_module.state_dict(), module.state_dict())
        assert_close([p.grad for p in actual_module.parameters()], [p.grad for p in module.parameters()])


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("dim", [9, 20, 200])
@pytest.mark.parametrize("indexed", ["", "entity", "relation", "entity relation"])
def test_matches_the_reference(training, dim, indexed):
    decoder = create_decoder(dim).train(training)
    # Row 4 is never used, and must not enter the statistics.
    entity, entity_index = (
        (create_features(5, dim), torch.randint(4, (11,)))
        if "entity" in indexed
        else (create_features(11, dim), None)
    )
    relation, relation_index = (
        (create_features(5, dim), torch.randint(4, (11,)))
        if "relation" in indexed
        else (create_features(11, dim), None)
    )
    assert_matches(decoder, ReferenceDecoder(decoder), entity, relation, entity_index, relation_index)


@pytest.mark.parametrize("max_saved_elements", [0, 10**9])
def test_chunking_and_checkpointing_match_the_reference(monkeypatch, max_saved_elements):
    monkeypatch.setattr(conve, "MAX_SAVED_ELEMENTS", max_saved_elements)
    monkeypatch.setattr(conve, "CPU_CHUNK_ELEMENTS", 80)
    decoder = create_decoder()
    assert_matches(
        decoder, ReferenceDecoder(decoder), create_features(7), create_features(11), torch.randint(7, (11,))
    )


def test_checkpointing_reuses_the_dropout_mask(monkeypatch):
    decoder, x = ConvEDecoder(20).double(), create_features(9)
    gradients = []
    for max_saved_elements in (10**9, 0):
        monkeypatch.setattr(conve, "MAX_SAVED_ELEMENTS", max_saved_elements)
        torch.manual_seed(1)
        gradients.append(torch.autograd.grad(decoder(x, x).sum(), [x, *decoder.parameters()]))
    assert_close(*gradients)


def test_a_batch_of_one_trains_on_the_running_statistics():
    decoder = create_decoder()
    assert_matches(decoder, ReferenceDecoder(decoder).eval(), create_features(1), create_features(1))


def test_a_later_batch_does_not_change_the_gradient_of_a_batch_of_one():
    decoder, x = create_decoder(), create_features(1)
    expected = torch.autograd.grad(decoder(x, x).sum(), x)
    out = decoder(x, x)
    decoder(create_features(6), create_features(6))
    assert_close(torch.autograd.grad(out.sum(), x), expected)


def test_no_momentum_gives_a_cumulative_average():
    decoder = create_decoder()
    reference = ReferenceDecoder(decoder)
    for module in (decoder, reference):
        module.feature_norm.momentum = module.hidden_norm.momentum = None
    for _ in range(3):
        assert_matches(decoder, reference, create_features(6), create_features(6))


def test_frozen_batch_norm_is_respected():
    decoder = create_decoder()
    decoder.feature_norm.eval()
    decoder.hidden_norm.eval()
    assert_matches(decoder, ReferenceDecoder(decoder).eval(), create_features(6), create_features(6))


@pytest.mark.parametrize("attribute", ["input_dropout", "feature_dropout", "hidden_dropout"])
def test_each_dropout_acts_only_in_training(attribute):
    decoder, x = create_decoder(), create_features(8)
    setattr(decoder, attribute, 0.5)
    assert not torch.allclose(decoder(x, x), decoder(x, x))
    assert_close(decoder.eval()(x, x), ReferenceDecoder(decoder)(x, x))


@pytest.mark.parametrize("p", [0, 0.2, 0.75, 1])
def test_dropout_has_the_right_rate_and_scale(p):
    out = dropout(torch.ones(333, 301), p, True)
    assert (out == 0).float().mean() == pytest.approx(p, abs=0.01)
    assert_close(out[out != 0] * (1 - p), torch.ones_like(out[out != 0]))


@pytest.mark.parametrize(
    ("name", "invalid"),
    [
        ("entity", torch.zeros(3, 19)),
        ("relation", torch.zeros(20)),
        ("relation", torch.zeros(4, 20)),
        ("entity_index", torch.tensor([0, 1, 3])),
        ("relation_index", torch.tensor([0, -1, 2])),
        ("relation_index", torch.zeros(3, 1, dtype=torch.long)),
    ],
)
def test_errors_name_the_argument(name, invalid):
    with pytest.raises(PygkgeError, match=f"'{name}'"):
        ConvEDecoder(20)(**{"entity": torch.zeros(3, 20), "relation": torch.zeros(3, 20), name: invalid})
