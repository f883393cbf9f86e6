import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from scipy.special import expit, log_expit
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import BernoulliRBM
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks

from deepvis import RBMEncoder, SparseSelective


def encoder(**settings):
    return RBMEncoder(**{"n_components": 32, "epochs": 10, "random_state": 0} | settings)


@pytest.fixture(scope="module")
def pixels(small_digits):
    return np.round(small_digits[0] * 255 / 16).astype(np.uint8)


@pytest.fixture(scope="module")
def fitted(pixels):
    return encoder(epochs=50).fit(pixels)


@parametrize_with_checks([encoder(epochs=2), encoder(epochs=2, regularizer=SparseSelective())])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "form",
    [
        lambda X: X / 255,
        lambda X: (X / 255).astype(np.float32),
        lambda X: X.astype(np.int64),
        lambda X: np.asfortranarray(X.astype(">f4")),
        lambda X: pd.DataFrame(X).add_prefix("pixel"),
        lambda X: torch.tensor(X / 255, requires_grad=True),
        lambda X: X.tolist(),
        sparse.csc_matrix,
    ],
)
def test_every_form_of_the_pixels_gives_the_same_features(form, pixels, fitted):
    np.testing.assert_allclose(encoder(epochs=50).fit_transform(form(pixels)), fitted.transform(pixels), atol=1e-5)


def test_the_input_is_left_alone_and_may_be_read_only(pixels, tmp_path):
    np.save(tmp_path / "x.npy", X := pixels.astype(np.float32))
    from_disk = encoder().fit_transform(np.load(tmp_path / "x.npy", mmap_mode="r"))
    np.testing.assert_array_equal(encoder().fit_transform(X), from_disk)
    np.testing.assert_array_equal(X, pixels)


def test_one_more_row_or_less_than_a_batch_does_no_harm(pixels):
    errors = {n: encoder(epochs="auto").fit(pixels[:n]).history_.loss for n in (1700, 1701, 100, 60)}
    assert errors[1701][-1] == pytest.approx(errors[1700][-1], rel=0.1)
    assert errors[60][-1] < 1.1 * errors[100][-1] < errors[100][0] / 2


@pytest.mark.parametrize("regularizer", [None, SparseSelective()])
@pytest.mark.parametrize(
    "awkward",
    [
        scale,
        lambda X: np.c_[scale(X), np.full(len(X), 0.1)],
        lambda X: X * 10.0 ** (np.arange(64) % 9),
        lambda X: X + 1e9,
        lambda X: sparse.hstack([X, sparse.random(len(X), 5000, 0.001, random_state=0)]),
    ],
)
def test_awkward_tables_give_useful_features(awkward, regularizer, small_digits):
    X, y = awkward(small_digits[0]), small_digits[1]
    features = encoder(n_components=64, epochs=30, regularizer=regularizer).fit_transform(X)
    assert features.std(0).mean() > 0.02
    assert RidgeClassifier(0.01).fit(features[::2], y[::2]).score(features[1::2], y[1::2]) > 0.85


def test_a_row_alone_and_in_a_batch(pixels, fitted):
    for method in (fitted.transform, fitted.score_samples):
        np.testing.assert_allclose(method(pixels[7:8]), method(pixels)[7:8], rtol=1e-4, atol=1e-6)


def test_its_parameters_mean_what_scikit_learns_do(pixels, fitted):
    theirs, X = BernoulliRBM(random_state=0), (pixels > 127).astype(np.float32)
    for name in ("components_", "intercept_hidden_", "intercept_visible_"):
        setattr(theirs, name, getattr(fitted, name))
    np.testing.assert_allclose(fitted.transform(255 * X), theirs.transform(X), atol=1e-5)
    expected = theirs.score_samples(np.tile(X, (20, 1))).mean()
    assert fitted.score_samples(255 * X).mean() == pytest.approx(expected, rel=0.03)


def test_pseudo_likelihood_is_exact_for_narrow_data(pixels):
    X = (pixels[:, 18:24] > 127).astype(float)
    model = encoder().fit(X)
    energy = lambda X: model.rbm_.free_energy(torch.tensor(X).float()).numpy()  # noqa: E731
    expected = sum(log_expit(energy(np.abs(X - flip)) - energy(X)) for flip in np.eye(6))
    np.testing.assert_allclose(model.score_samples(X), expected, atol=1e-3)


def test_reconstructions_and_samples_come_in_the_users_units(pixels, fitted):
    codes = fitted.transform(pixels)
    expected = 255 * expit(codes @ fitted.components_ + fitted.intercept_visible_)
    np.testing.assert_allclose(fitted.inverse_transform(codes), expected, atol=1e-2)
    assert set(np.unique(fitted.gibbs(pixels))) == {0, 255}
    assert fitted.gibbs(pixels[0]).shape == (64,)
    assert not np.array_equal(fitted.gibbs(pixels), fitted.gibbs(pixels))


def test_gaussian_inputs_reconstruct_and_score(small_digits):
    X = 50 - small_digits[0] * 7
    model = encoder(n_components=100, epochs=40).fit(X)
    assert np.mean((model.inverse_transform(model.transform(X)) - X) ** 2) < X.var(0).mean() / 2
    shuffled = np.random.default_rng(0).permuted(X, axis=0)
    assert np.median(model.score_samples(X)) > np.quantile(model.score_samples(shuffled), 0.8)


def test_the_regularizer_sets_the_mean_activity(pixels):
    for mean in (0.05, 0.2):
        features = encoder(regularizer=SparseSelective(mean, strength=1.0), epochs=50).fit_transform(pixels)
        assert features.mean() == pytest.approx(mean, abs=0.04)


@pytest.mark.parametrize(
    ("X", "cause"),
    [([[1, np.nan]], "NaN"), ([[1, np.inf]], "infinity"), ([1, 2], "2D array"), (np.zeros((0, 3)), "0 sample")],
)
def test_bad_input_names_its_cause(X, cause):
    with pytest.raises(ValueError, match=cause):
        encoder().fit(X)


def test_a_wrong_width_is_named(fitted):
    with pytest.raises(ValueError, match=r"5 features.*64"):
        fitted.transform(np.zeros((2, 5)))
    with pytest.raises(ValueError, match=r"5 columns.*32"):
        fitted.inverse_transform(np.zeros((2, 5)))


@pytest.mark.parametrize(
    "setting", [{"epochs": 0}, {"learning_rate": -1}, {"visible": "relu"}, {"momentum": 1}, {"n_components": 0}]
)
def test_a_bad_setting_is_named(setting, pixels):
    with pytest.raises(ValueError, match=next(iter(setting))):
        encoder(**setting).fit(pixels)


def test_a_diverging_refit_keeps_the_earlier_model(pixels):
    model = encoder().fit(pixels)
    before = model.transform(pixels)
    with pytest.raises(ValueError, match="learning rate 50"):
        model.set_params(learning_rate=50).fit(scale(pixels[:, :9]))
    np.testing.assert_array_equal(model.transform(pixels), before)


def test_grid_search_reaches_the_regularizer_and_the_winner_pickles(small_digits):
    pipeline = make_pipeline(encoder(regularizer=SparseSelective()), RidgeClassifier())
    search = GridSearchCV(pipeline, {"rbmencoder__regularizer__mean": [0.999, 0.2]}, cv=2).fit(*small_digits)
    assert search.best_params_ == {"rbmencoder__regularizer__mean": 0.2}
    assert pickle.loads(pickle.dumps(search)).score(*small_digits) == search.score(*small_digits)


def test_a_seeded_fit_leaves_the_global_generators_alone(pixels):
    torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()[1:3]
    encoder().fit(pixels).gibbs(pixels)
    assert torch.equal(torch.get_rng_state(), torch_state)
    np.testing.assert_equal(np.random.get_state()[1:3], numpy_state)
