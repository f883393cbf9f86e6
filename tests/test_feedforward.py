import pickle

import pytest
import torch
from sklearn.linear_model import Perceptron as ReferencePerceptron
from torch.nn import functional as F
from torch.testing import assert_close

from deepvis.shallow.feedforward import ACTIVATIONS, MLP, Perceptron, backpropagate, signal_lengths, train_mlp


@pytest.fixture
def batch(generator):
    return torch.randn(12, 5, generator=generator), torch.eye(3)[torch.arange(12) % 3]


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("linear", lambda u, y: F.mse_loss(u, y, reduction="sum") / 2),
        ("sigmoid", lambda u, y: F.binary_cross_entropy_with_logits(u, y, reduction="sum")),
        ("softmax", lambda u, y: F.cross_entropy(u, y, reduction="sum")),
    ],
)
@pytest.mark.parametrize("scale", [1, 1000])
def test_losses_match_pytorch_even_when_saturated(name, reference, scale, batch, generator):
    (x, y), layer = batch, Perceptron(5, 3, name, generator)
    assert_close(layer.loss(scale * x, y), reference(layer.logits(scale * x), y) / len(x))


@pytest.mark.parametrize("output", ACTIVATIONS)
@pytest.mark.parametrize("hidden", ["linear", "sigmoid", "tanh"])
@pytest.mark.parametrize("sizes", [[5, 3], [5, 6, 4, 3]])
def test_a_backpropagation_step_is_a_step_of_sgd(sizes, hidden, output, batch, generator):
    mlp = MLP(sizes, hidden, output, generator)
    mlp.loss(*batch).backward()
    expected = [parameter - 0.3 * parameter.grad for parameter in mlp.parameters()]
    for layer, below, delta in backpropagate(mlp, *batch):
        layer.descend(below, delta, 0.3)
    assert_close(list(mlp.parameters()), expected)


def test_the_threshold_unit_follows_scikit_learns_perceptron(generator):
    x = torch.randn(60, 4, generator=generator)
    y = (x[:, :1] + x[:, 1:2] > 0.3).float()
    y[0] = 1  # the two differ on a total input of exactly zero, unless 1 is wanted there
    unit = Perceptron(4, 1, "threshold", generator).requires_grad_(False)
    unit.weight.zero_()
    for row, wanted in zip(x.split(1), y.split(1), strict=True):
        unit.descend(row, unit(row) - wanted, 1.0)
    reference = ReferencePerceptron(shuffle=False).partial_fit(x.numpy(), y.numpy().ravel(), classes=[0, 1])
    assert_close(unit.weight, torch.tensor(reference.coef_).float())


def test_a_linear_unit_learns_least_squares(generator):
    x = torch.randn(200, 3, generator=generator)
    y = x @ torch.tensor([[1.0], [-2.0], [0.5]]) + 1 + torch.randn(200, 1, generator=generator)
    mlp = MLP([3, 1], output="linear", generator=generator)
    train_mlp(mlp, x, y, epochs=60, batch_size=200, generator=generator)
    design = F.pad(x, (0, 1), value=1)
    assert_close(mlp(x), design @ torch.linalg.lstsq(design, y).solution, atol=1e-3, rtol=0)


def test_an_mlp_reads_digits_and_survives_pickling(small_digits, generator):
    x, y = torch.tensor(small_digits[0] / 16), torch.tensor(small_digits[1])
    mlp = MLP([64, 32, 10], "tanh", generator=generator)
    train_mlp(mlp, x[::2], F.one_hot(y[::2]), epochs=20, generator=generator)
    assert (pickle.loads(pickle.dumps(mlp))(x[1::2].float()).argmax(1) == y[1::2]).float().mean() > 0.92


def test_sigmoid_layers_quarter_the_signal(batch, generator):
    lengths = signal_lengths(MLP([5, *[300] * 4, 3], generator=generator), *batch)
    assert_close(lengths[:-1] / lengths[1:], torch.full((4,), 0.235), atol=0.035, rtol=0)


def test_backpropagation_stays_on_its_device(batch):
    assert signal_lengths(MLP([5, 4, 3]).to("meta"), *(part.to("meta") for part in batch)).is_meta


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x, y: Perceptron(5, 3, "relu"), "Choose from"),
        (lambda x, y: MLP([5]), "at least"),
        (lambda x, y: MLP([5, 0, 3]), "needs inputs and outputs"),
        (lambda x, y: MLP([5, 4, 3], "threshold"), "Hidden units"),
        (lambda x, y: train_mlp(MLP([5, 3]), x, y.argmax(1)), "one-hot"),
        (lambda x, y: train_mlp(MLP([5, 3]), x, y[1:]), "12 inputs but 11"),
    ],
)
def test_mistakes_are_explained(mistake, message, batch):
    with pytest.raises(ValueError, match=message):
        mistake(*batch)
