import copy
import pickle

import numpy as np
import pytest
import torch
from scipy.stats import rankdata
from sklearn.base import clone
from torch.nn.functional import binary_cross_entropy
from torch.testing import assert_close

from deepvis import RBM, RBMEncoder
from deepvis.regularize.penalties import (
    EndpointRank,
    HadamardRank,
    LeePenalty,
    NairHintonPenalty,
    SparsifyingLogistic,
    WholeMatrixRank,
)
from deepvis.shallow.rbm import ContrastiveDivergence
from deepvis.toolbox.training import make_generator

PENALTIES = [
    LeePenalty(0.2, 5.0, "full"),
    LeePenalty(0.2, 50.0, "bias"),  # the weakest form: it keeps the slope, and has only the bias to work with
    LeePenalty(0.2, 5.0, "simplified"),
    NairHintonPenalty(0.2, 2.0),
    NairHintonPenalty(0.2, 10.0, exact=True),
]
ALL = [*PENALTIES, SparsifyingLogistic(0.2), WholeMatrixRank(0.2), HadamardRank(0.2), EndpointRank(0.2)]


@pytest.fixture
def rbm(generator):
    model = RBM(7, 5, generator=generator).double()
    torch.nn.init.normal_(model.weight, generator=generator)
    return model


@pytest.fixture
def x(generator):
    return torch.rand(20, 7, generator=generator).double()


def added_gradient(rbm, x, regularizer):
    with_it, without = (rbm.loss(x, choice, generator=make_generator(1)) for choice in (regularizer, None))
    return torch.autograd.grad(with_it - without, [rbm.weight, rbm.hidden_bias, rbm.visible_bias])


def test_lees_three_forms(rbm, x):
    excess, nothing = rbm(x).mean(0) - 0.2, torch.zeros(7).double()
    weight, bias = torch.autograd.grad(5 * excess.square().sum(), [rbm.weight, rbm.hidden_bias])
    assert_close(added_gradient(rbm, x, LeePenalty(0.2, 5, "full")), (weight, bias, nothing))
    assert_close(added_gradient(rbm, x, LeePenalty(0.2, 5, "bias")), (0 * weight, bias, nothing))
    assert_close(added_gradient(rbm, x, LeePenalty(0.2, 5, "simplified")), (0 * weight, 10 * excess, nothing))


def test_nair_and_hintons_gradients_over_several_batches(rbm, x):
    exact, claimed = NairHintonPenalty(0.2, 1, 0.7, exact=True), NairHintonPenalty(0.2, 1, 0.7)
    q = rbm(x[:5]).mean(0)
    for batch in x.split(5):
        q = 0.3 * rbm(batch).mean(0) + 0.7 * q.detach()
        penalty = binary_cross_entropy(q, torch.full_like(q, 0.2), reduction="sum")
        assert_close(added_gradient(rbm, batch, exact)[:2], torch.autograd.grad(penalty, [rbm.weight, rbm.hidden_bias]))
        assert_close(added_gradient(rbm, batch, claimed)[:2], (torch.outer(q - 0.2, batch.mean(0)), q - 0.2))


def test_the_logistic_follows_its_recursion_across_batches(generator):
    u = torch.randn(60, 3, generator=generator).double()
    zeta, expected = (2 * u[:20]).exp().mean(0), []
    for row in (2 * u).exp():
        zeta = 0.1 * row + 0.9 * zeta
        expected.append(0.1 * row / zeta)
    logistic = SparsifyingLogistic(0.1, sharpness=2)
    assert_close(torch.cat([logistic(batch) for batch in u.sigmoid().split(20)]), torch.stack(expected))


def test_the_rank_variants_agree_with_scipy(generator):
    z = torch.rand(30, 12, generator=generator).round(decimals=2)
    whole = ((rankdata(z).reshape(30, 12) - 0.5) / 360) ** 4
    product = ((rankdata(z, axis=0) - 0.5) / 30 * (rankdata(z, axis=1) - 0.5) / 12) ** 4
    paper = ((rankdata(((rankdata(z, axis=1) - 1) / 11) ** 4, axis=0) - 1) / 29) ** 4
    for kind, expected in ((WholeMatrixRank, whole), (HadamardRank, product), (EndpointRank, paper)):
        np.testing.assert_allclose(kind(0.2)(z), expected, atol=1e-5)


@pytest.mark.parametrize("regularizer", ALL, ids=repr)
def test_the_fast_step_is_sgd_on_the_loss(regularizer, rbm, x):
    slow, own, slow_generator = copy.deepcopy(rbm), clone(regularizer), make_generator(1)
    optimizer = torch.optim.SGD(slow.parameters(), lr=0.05, momentum=0.9)
    learner = ContrastiveDivergence(rbm, regularizer, momentum=0.9, generator=make_generator(1))
    for batch in x.split(5):
        learner.step(batch, 0.05)
        optimizer.zero_grad()
        slow.loss(batch, own, generator=slow_generator).backward()
        optimizer.step()
    assert_close(rbm.state_dict(), slow.state_dict())


@pytest.mark.parametrize("regularizer", [NairHintonPenalty(), SparsifyingLogistic()], ids=repr)
def test_no_fit_inherits_or_leaves_running_state(regularizer, small_digits):
    X = small_digits[0]
    encoder = RBMEncoder(8, regularizer, epochs=1, random_state=0)
    before = pickle.dumps(regularizer)
    first = encoder.fit_transform(X)
    assert pickle.dumps(regularizer) == before
    regularizer(torch.full((4, 8), 0.9))
    np.testing.assert_array_equal(encoder.fit_transform(X), first)
    np.testing.assert_array_equal(clone(encoder).fit_transform(X), first)
    with pytest.raises(ValueError, match="remembers 8 units"):
        regularizer(torch.full((4, 3), 0.9))


@pytest.mark.parametrize("penalty", PENALTIES, ids=repr)
def test_a_penalty_sets_the_mean_activity(penalty, small_digits):
    for mean in (0.1, 0.7):
        encoder = RBMEncoder(16, clone(penalty).set_params(mean=mean), epochs=20, chains=0, random_state=0)
        assert encoder.fit_transform(small_digits[0]).mean() == pytest.approx(mean, abs=0.03)


@pytest.mark.parametrize("regularizer", ALL, ids=repr)
def test_saturated_units_and_other_devices(regularizer):
    assert clone(regularizer)(torch.tensor([[0.0, 1.0, 0.0], [0.0, 1.0, 1.0]])).isfinite().all()
    ContrastiveDivergence(RBM(6, 4).to("meta"), regularizer).step(torch.empty(10, 6, device="meta"), 0.1)


@pytest.mark.parametrize(
    ("regularizer", "message"),
    [
        (LeePenalty(form="half"), "form"),
        (LeePenalty(strength=-1), "strength"),
        (LeePenalty(mean=1.5), "mean"),
        (NairHintonPenalty(decay=1), "decay"),
        (SparsifyingLogistic(mean=0), "mean"),
        (SparsifyingLogistic(strength=2), "strength"),
        (EndpointRank(mean=0), "mean"),
    ],
)
def test_bad_settings_are_named(regularizer, message, rbm, x):
    with pytest.raises(ValueError, match=message):
        rbm.loss(x, regularizer)
