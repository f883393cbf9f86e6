import copy
import itertools

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from deepvis import RBM, SparseSelective
from deepvis.shallow.rbm import ContrastiveDivergence, train_rbm
from deepvis.toolbox.training import DivergedError, make_generator, shuffled_batches


def states(n):
    return torch.tensor(list(itertools.product([0.0, 1.0], repeat=n)))


def random_rbm(n_visible, n_hidden, visible, generator):
    rbm = RBM(n_visible, n_hidden, visible)
    for parameter in rbm.parameters():
        nn.init.normal_(parameter, std=0.8, generator=generator)
    return rbm


def test_gibbs_chains_reach_the_enumerated_distribution(generator):
    rbm, xs, zs = random_rbm(3, 2, "binary", generator), states(3), states(2)
    exact = (xs @ rbm.weight.T @ zs.T + (xs @ rbm.visible_bias)[:, None] + zs @ rbm.hidden_bias).exp().sum(1)
    samples = rbm.gibbs(torch.zeros(100_000, 3), 20, generator)
    assert_close((samples[:, None] == xs).all(2).float().mean(0), exact / exact.sum(), atol=0.005, rtol=0)
    assert_close(-rbm.free_energy(xs), exact.log())


def test_gaussian_chains_match_the_integrated_density(generator):
    rbm, line = random_rbm(1, 3, "gaussian", generator), torch.linspace(-12, 12, 4001)[:, None]
    density = (-rbm.free_energy(line)).softmax(0)
    samples = rbm.gibbs(torch.zeros(100_000, 1), 30, generator)
    for power in (1, 2):
        assert_close(samples.pow(power).mean(), (density @ line.pow(power))[0], atol=0.03, rtol=0.01)
    assert_close(-rbm.free_energy(line), (-rbm.energy(line[:, None], states(3))).logsumexp(1))


@pytest.mark.parametrize("visible", ["binary", "gaussian"])
@pytest.mark.parametrize("regularizer", [None, SparseSelective(mean=0.2)])
def test_the_fast_step_is_sgd_on_the_loss(visible, regularizer, generator, monkeypatch):
    monkeypatch.setenv("DEEPVIS_PRECISION", "float32")
    fast, x = random_rbm(7, 5, visible, generator), torch.rand(20, 7, generator=generator)
    slow, slow_generator = copy.deepcopy(fast), make_generator(1)
    groups = [{"params": [slow.weight], "weight_decay": 0.1}, {"params": [slow.visible_bias, slow.hidden_bias]}]
    optimizer = torch.optim.SGD(groups, lr=0.05, momentum=0.9)
    learner = ContrastiveDivergence(fast, regularizer, momentum=0.9, decay=0.1, generator=make_generator(1))
    for _ in range(3):
        learner.step(x, 0.05)
        optimizer.zero_grad()
        slow.loss(x, regularizer, generator=slow_generator).backward()
        optimizer.step()
    assert_close(fast.state_dict(), slow.state_dict())


def test_few_persistent_chains_average_to_the_exact_gradient(generator):
    rbm, data = random_rbm(4, 3, "binary", generator), states(4)[[3, 5, 12]]
    likelihood = -rbm.free_energy(data).mean() - (-rbm.free_energy(states(4))).logsumexp(0)
    (exact,) = torch.autograd.grad(likelihood, rbm.weight)
    start, learner = rbm.weight.detach().clone(), ContrastiveDivergence(rbm, chains=50, generator=generator)
    for _ in range(1000):
        learner.step(data.repeat(40, 1), 1e-5)
    assert_close((rbm.weight - start) / 1e-2, exact, atol=0.02, rtol=0)


def test_bfloat16_products_learn_as_well_as_float32(small_digits, monkeypatch):
    monkeypatch.setattr("deepvis.toolbox.kernels.has_bfloat16", lambda: True)
    x, errors = torch.tensor(small_digits[0] / 16).float(), []
    for precision in ("auto", "float32"):
        monkeypatch.setenv("DEEPVIS_PRECISION", precision)
        rbm = RBM(64, 1024, generator=make_generator(0))
        errors.append(train_rbm(rbm, x, epochs=20, rate=0.03, momentum=0.9, generator=make_generator(0)).loss[-1])
        assert rbm.weight.dtype == torch.float32
    assert errors[0] != errors[1]
    assert errors[0] == pytest.approx(errors[1], rel=0.03)


def test_it_trains_inside_a_users_model(small_digits, generator):
    x, y = torch.tensor(small_digits[0] / 16).float(), torch.tensor(small_digits[1])
    head = nn.Linear(50, 10)
    nn.init.zeros_(head.weight), nn.init.zeros_(head.bias)
    model = nn.Sequential(RBM(64, 50, generator=generator), head)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), 64, shuffle=True, generator=generator)
    for _ in range(8):
        for batch, labels in loader:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(batch), labels) + 0.1 * model[0].loss(batch, generator=generator)
            loss.backward()
            optimizer.step()
    assert (model(x).argmax(1) == y).float().mean() > 0.9


def test_gradients_reach_the_input_of_forward_and_free_energy(generator):
    rbm = random_rbm(4, 3, "gaussian", generator).double()
    x = torch.randn(2, 4, dtype=torch.float64, generator=generator, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: (rbm(x), rbm.free_energy(x), rbm.decode(rbm(x))), x)


@pytest.mark.parametrize(("visible", "rate"), [("gaussian", 5), ("binary", 1e5)])
def test_divergence_names_the_rate_and_leaves_sound_weights(visible, rate, generator):
    rbm = RBM(20, 50, visible, generator)
    with pytest.raises(DivergedError, match=f"epoch . at learning rate {rate:g}"):
        train_rbm(rbm, torch.rand(2000, 20, generator=generator), epochs=10, rate=rate, generator=generator)
    assert all(parameter.isfinite().all() for parameter in rbm.parameters())


@pytest.mark.parametrize(("n_rows", "shape"), [(1700, (17, 100)), (1701, (17, 100)), (30, (1, 30))])
def test_batches_are_full_and_never_repeat_a_row(n_rows, shape, generator):
    batches = shuffled_batches(n_rows, 100, generator)
    assert batches.shape == shape
    assert len(batches.unique()) == batches.numel()


def test_a_small_decay_survives_bfloat16_products(monkeypatch):
    monkeypatch.setattr("deepvis.toolbox.kernels.has_bfloat16", lambda: True)
    start, after = random_rbm(7, 5, "binary", make_generator(0)), []
    for decay in (0, 1e-4):
        rbm = copy.deepcopy(start)
        ContrastiveDivergence(rbm, decay=decay, generator=make_generator(0)).step(torch.ones(4, 7), rate=1.0)
        after.append(rbm.weight)
    assert_close(after[0] - after[1], 1e-4 * start.weight, atol=1e-6, rtol=0)
