import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from torch.testing import assert_close

from deepvis import RBM, RBMEncoder, SparseSelective, load
from deepvis.regularize.extensions import Explicit, Temporal, favour_one_class, trace
from deepvis.shallow.rbm import ContrastiveDivergence, train_rbm


def encoder(regularizer, epochs=2):
    return RBMEncoder(40, regularizer, epochs=epochs, random_state=0)


def test_favourites_agree_with_pandas_for_uneven_classes(generator):
    z, labels = torch.rand(30, 8, generator=generator), torch.tensor([7] * 20 + [-1] * 7 + [100] * 3)
    favourites = pd.DataFrame(z.numpy()).groupby(labels.numpy()).mean().idxmax().to_numpy()
    expected = np.where(labels.numpy()[:, None] == favourites, 1, 0.25) * z.numpy()
    np.testing.assert_allclose(favour_one_class(z, labels, 0.25), expected)


def test_the_trace_is_pandas_weighted_mean_and_a_pause_separates_films(generator):
    z = torch.rand(20, 3, generator=generator, dtype=torch.float64)
    times = torch.cat([torch.arange(10), 10**12 + torch.arange(10)])
    expected = np.vstack([pd.DataFrame(film.numpy()).ewm(alpha=0.3).mean() for film in z.split(10)])
    np.testing.assert_allclose(trace(z, times, 0.3), expected)


def test_looking_ahead_spreads_an_impulse_both_ways():
    spread = trace(torch.eye(41)[:, 20:21], torch.arange(41), 0.5, look_ahead=True)
    assert_close(spread[18:23, 0], torch.tensor([0.25, 0.5, 1, 0.5, 0.25]) / 3)


@pytest.mark.parametrize("regularizer", [Explicit(leak=1.0), Temporal(renewal=1.0)])
def test_the_neutral_setting_ignores_the_context(regularizer, generator):
    z = torch.rand(50, 30, generator=generator)
    assert_close(regularizer(z, torch.arange(50)), SparseSelective()(z))


def test_batches_hold_whole_runs_with_their_own_context(generator):
    seen = []

    class Recording(Temporal):
        def __call__(self, z, context=None):
            seen.append(context)
            assert_close(z, rbm(data[context - 1000]), atol=0.02, rtol=0)
            return z

    rbm, data = RBM(6, 4, generator=generator), torch.rand(43, 6, generator=generator)
    torch.nn.init.normal_(rbm.weight, generator=generator)
    train_rbm(rbm, data, Recording(run_length=4), context=1000 + torch.arange(43), epochs=1, batch_size=9)
    assert (torch.stack(seen).view(5, 2, 4).diff() == 1).all()
    assert sorted(torch.cat(seen).tolist()) == list(range(1000, 1040))


def test_labels_through_fit_let_the_strongest_unit_name_the_class(small_digits):
    X, y = small_digits
    names = np.array(list("abcdefghij"))[y]
    codes = [encoder(Explicit(mean=0.08, leak=leak), 30).fit_transform(X, names) for leak in (0.01, 1.0)]
    explicit, plain = (np.mean((np.eye(10)[y].T @ code).argmax(0)[code.argmax(1)] == y) for code in codes)
    assert explicit > plain + 0.015


def test_the_encoder_takes_time_from_the_rows_and_never_from_y(small_digits):
    X, y = small_digits
    weights = encoder(Temporal()).fit(X).components_
    np.testing.assert_array_equal(weights, encoder(Temporal()).fit(X, y).components_)
    assert not np.allclose(weights, encoder(Temporal(renewal=1.0)).fit(X).components_, atol=1e-3)


@pytest.mark.parametrize("regularizer", [Explicit(mean=0.1, leak=0.3), Temporal(renewal=0.4, run_length=4)])
def test_a_saved_model_keeps_its_regularizer_and_fits_again(regularizer, small_digits, tmp_path):
    model = encoder(regularizer).fit(*small_digits)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.regularizer == regularizer
    np.testing.assert_array_equal(clone(loaded).fit(*small_digits).components_, model.components_)


@pytest.mark.parametrize("regularizer", [Explicit(), Temporal()])
def test_a_step_stays_on_its_device(regularizer):
    rbm = RBM(6, 4).to("meta")
    ContrastiveDivergence(rbm, regularizer).step(torch.empty(10, 6, device="meta"), 0.1, torch.arange(10))
    assert rbm.weight.is_meta


X = torch.eye(10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: train_rbm(RBM(10, 3), X, Explicit()), "needs the examples' labels"),
        (lambda: train_rbm(RBM(10, 3), X, Temporal()), "needs the examples' times"),
        (lambda: train_rbm(RBM(10, 3), X, Explicit(), context=torch.arange(9)), "9 entries"),
        (lambda: Explicit()(X, X), r"labels \(K,\)"),
        (lambda: Explicit(leak=2)(X, range(10)), "leak"),
        (lambda: Temporal(renewal=0)(X, range(10)), "renewal"),
        (lambda: encoder(Explicit()).fit(X), r"fit\(X, y\)"),
        (lambda: encoder(Explicit()).fit(X, [0, 1]), "2 labels"),
        (lambda: encoder(Explicit()).fit(X, np.linspace(0, 1, 10)), "continuous"),
        (lambda: encoder(Temporal(run_length=11)).fit(X), "run_length"),
        (lambda: encoder(Temporal(run_length=0)).fit(X), "run_length"),
        (lambda: encoder(Temporal(run_length=2.5)).fit(X), "run_length"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
