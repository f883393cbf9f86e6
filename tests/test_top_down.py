import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from torch.nn import functional as F
from torch.testing import assert_close

from deepvis import RBM
from deepvis.deep.dbn import LabelRBM
from deepvis.deep.fine_tuning import Noise, fine_tune, fit_softmax, worst_direction
from deepvis.deep.top_down import (
    PRINTED,
    ForwardBackward,
    Passes,
    TopDownNet,
    as_mlp,
    blend_schedule,
    split_label_rbm,
    train_top_down,
)
from deepvis.shallow.feedforward import MLP
from deepvis.toolbox.training import DivergedError, make_generator


@pytest.fixture
def net(generator):
    net = TopDownNet([RBM(6, 5), RBM(5, 4), RBM(4, 7)], 3).double()
    for parameter in net.parameters():
        parameter.normal_(generator=generator)
    return net


@pytest.fixture
def batch(generator):
    return torch.rand(9, 6, generator=generator).double(), F.one_hot(torch.arange(9) % 3).double()


def changes(net, batch, passes):
    """What one step at rate 1 adds to each weight matrix, and the phases that it learned from."""
    after = copy.deepcopy(net)
    ForwardBackward(after, passes, generator=make_generator(5)).step(*batch, rate=1.0)
    phases = ForwardBackward(net, passes, generator=make_generator(5)).forward_pass(batch[0])
    return [new.weight - old.weight for new, old in zip(after.rbms, net.rbms, strict=True)], phases


@pytest.mark.parametrize(("zeta", "low"), [(0.1, 0.47), (0.5, 0.37), (1, 0.25), (2, 0.10), (3, 0.04), (4, 0.01)])
def test_table_4_2(zeta, low):
    assert blend_schedule(5, zeta) == pytest.approx([low, 0.5, 1 - low, 1], abs=0.005)


@given(st.integers(3, 12), st.floats(0.05, 8))
def test_the_schedule_rises_symmetrically_to_one(n_layers, zeta):
    *hidden, top = blend_schedule(n_layers, zeta)
    assert (top, hidden) == (1, sorted(hidden))
    assert np.add(hidden, hidden[::-1]) == pytest.approx(1)


def test_the_printed_step_descends_equation_4_6_with_constant_targets(net, batch):
    moved, phases = changes(net, batch, PRINTED)
    target = merged = batch[1]
    for rbm, own, change, blend in reversed(list(zip(net.rbms, phases, moved, (0.25, 0.5, 0.75, 1), strict=True))):
        weight = rbm.weight.clone().requires_grad_()
        on_data, on_model = (x @ weight.T + rbm.hidden_bias for x in (own.x, own.x_model))
        if rbm is net.output:
            gap, miss = on_model.logsumexp(1) - on_data.logsumexp(1), F.cross_entropy(on_data, target, reduction="none")
        else:
            gap = (F.softplus(on_model) - F.softplus(on_data)).sum(1)
            miss = F.binary_cross_entropy_with_logits(on_data, target, reduction="none").sum(1)
        assert_close(change, -torch.autograd.grad((gap + blend * miss).mean(), weight)[0])
        merged = (1 - blend) * own.z + blend * target
        target = torch.sigmoid(merged @ rbm.weight + rbm.visible_bias)


def test_the_repaired_step_is_contrastive_divergence_plus_backpropagation(net, batch):
    steered, plain = (changes(net, batch, Passes(gain=7, output_speed=3, weight=weight))[0] for weight in (1, 0))
    mlp = as_mlp(net.rbms).requires_grad_()
    *hidden, output = torch.autograd.grad(mlp.loss(*batch), [layer.weight for layer in mlp])
    for both, alone, gradient in zip(steered, plain, hidden, strict=False):
        assert_close(both - alone, -7 * gradient)
    assert_close(steered[-1], -3 * output)


def test_sampled_passes_hand_up_binary_states(net, batch):
    _, phases = changes(net, batch, replace(PRINTED, sampled=True))
    assert [bool(((own.x == 0) | (own.x == 1)).all()) for own in phases] == [False, True, True, False]


def test_the_unrolled_network_is_the_same_classifier(net, batch):
    assert_close(as_mlp(net.rbms)(batch[0]), net(batch[0]))


def test_a_split_is_one_round_of_inference_from_a_neutral_label(batch, generator):
    lower, top = RBM(6, 5).double(), LabelRBM(5, 3, 4).double().requires_grad_(False)
    for parameter in top.parameters():
        parameter.normal_(generator=generator)
    neutral = torch.cat([lower(batch[0]), torch.full((9, 3), 1 / 3)], 1)
    assert_close(split_label_rbm([lower], top, batch[0])(batch[0]), top.decode(top(neutral))[:, 5:])


def test_the_worst_direction_is_the_gradient_even_when_it_is_tiny(batch, generator):
    mlp, (x, y) = MLP([6, 5, 3], generator=generator).double(), batch
    (gradient,) = torch.autograd.grad(mlp.loss(x.requires_grad_(), y), x)
    assert_close(worst_direction(mlp, x, y), F.normalize(gradient))
    mlp.float().layers[0].weight.data *= 1e-25
    assert_close(worst_direction(mlp, x.float(), y.float()).norm(dim=1), torch.ones(9))


def test_random_noise_keeps_the_mean(generator):
    spoilt = Noise(masked=0.3, gaussian=0.1)(None, torch.ones(200, 200), None, generator)
    assert spoilt.mean() == pytest.approx(1, abs=0.01)
    assert (spoilt < 0.7).float().mean() == pytest.approx(0.3, abs=0.01)


def test_the_softmax_layer_agrees_with_logistic_regression(generator):
    codes = torch.randn(400, 3, generator=generator) + 5
    labels = (codes + torch.randn(400, 3, generator=generator)).argmax(1)
    peer = LogisticRegression(alpha=1e-6).fit(codes, labels)
    ours = F.linear(codes, *fit_softmax(codes, labels, 3, generator)).softmax(1)
    np.testing.assert_allclose(ours, peer.predict_proba(codes), atol=0.02)


def test_a_step_stays_on_its_device(net):
    x, y = torch.empty(9, 6, device="meta"), torch.empty(9, 3, device="meta")
    for passes in (PRINTED, Passes(sampled=True)):
        ForwardBackward(net.float().to("meta"), passes, Noise(0.1, 0.1, 0.1), momentum=0.9).step(x, y, 0.1)
    assert net(x).is_meta


def test_bad_input_is_named(net, batch):
    with pytest.raises(ValueError, match="label from 0 to 2"):
        train_top_down(net, batch[0], torch.arange(9))
    with pytest.raises(ValueError, match="each of the 9 rows"):
        fine_tune(as_mlp(net.rbms), batch[0], torch.zeros(8).long())
    with pytest.raises(ValueError, match="must feed"):
        TopDownNet([RBM(6, 5), RBM(4, 3)], 2)
    with pytest.raises(DivergedError, match="learning rate 10000"):
        train_top_down(net, batch[0], torch.arange(9) % 3, rate=1e4)
