from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits, load_iris
from sklearn.utils.estimator_checks import parametrize_with_checks

from deepvis import DeepBeliefClassifier, Explicit, SparseSelective, SpreadClassifier, load
from deepvis.estimators.scaling import fit_classifier_scaling

BRIEF = {"pretrain_epochs": 2, "epochs": 12, "learning_rate": 0.05, "validation_fraction": 0.2, "random_state": 0}
SMALL = [
    DeepBeliefClassifier((16,), top_down_epochs=2, **BRIEF),
    SpreadClassifier((16,), spread_epochs=2, **BRIEF),
]
X, Y = load_iris(return_X_y=True)
each_kind = pytest.mark.parametrize("model", SMALL, ids=lambda model: type(model).__name__)


@parametrize_with_checks([clone(model).set_params(noise=0.1) for model in SMALL])
def test_scikit_learns_conventions(estimator, check):
    check(estimator)


@each_kind
def test_every_form_of_a_table_gives_the_same_model(model, small_digits):
    pixels, labels = (part[:200] for part in small_digits)
    forms = [pixels.astype(np.uint8), pixels / 16, pd.DataFrame(pixels), torch.tensor(pixels), sparse.csr_array(pixels)]
    expected, *others = (clone(model).fit(form, labels).predict_proba(form) for form in forms)
    for probabilities in others:
        np.testing.assert_allclose(probabilities, expected, atol=1e-4)


def test_one_wide_column_makes_a_table_of_indicators_standardised():
    indicators = np.eye(4)[np.arange(40) % 4]
    assert fit_classifier_scaling(indicators).clipped
    assert not fit_classifier_scaling(np.c_[indicators, np.geomspace(1, 1e6, 40)]).clipped


@each_kind
@pytest.mark.parametrize("unit", [5e4, 1e200, 1e-200])
def test_a_flag_is_heard_beside_columns_in_other_units(model, unit):
    flags = np.arange(200) % 2
    table = np.c_[flags, np.random.default_rng(0).uniform(0, unit, (200, 2))]
    fitted = clone(model).set_params(epochs=30).fit(table, flags)
    assert fitted.score(table, flags) == 1
    assert np.isfinite(fitted.predict_proba([[1e300, -1e300, 0]])).all()


@each_kind
@pytest.mark.parametrize("names", [["b", "=a", "é", "lone"], [3, 70, -5, 9]])
def test_labels_come_back_as_given_even_from_a_class_of_one(model, names):
    labels = np.array(names)[np.r_[Y[:-1], 3]]
    fitted = clone(model).set_params(epochs=60).fit(X, labels)
    assert fitted.classes_.tolist() == sorted(names)
    assert fitted.score(X, labels) > 0.8


@each_kind
def test_unlabelled_rows_feed_phase_one_only(model, monkeypatch):
    seen, plain = {}, type(model)._phase_one
    monkeypatch.setattr(type(model), "_phase_one", lambda self, job: plain(self, seen.setdefault("job", job)))
    fitted = clone(model).fit(X[::5], Y[::5], X_unlabeled=X)
    assert (len(seen["job"].inputs), len(seen["job"].labelled)) == (180, 30)
    assert not np.allclose(fitted.transform(X), clone(model).fit(X[::5], Y[::5]).transform(X), atol=0.01)


@each_kind
def test_early_stopping_ends_a_run_on_random_labels(model):
    labels = np.random.default_rng(0).permutation(Y)
    history = clone(model).set_params(epochs=300, n_iter_no_change=5).fit(X, labels).history_["phase 3"]
    assert len(history.validation) - 1 == np.argmin(history.validation) + 5 < 100
    unwatched = clone(model).set_params(early_stopping=False).fit(X, labels).history_["phase 3"]
    assert (len(unwatched.loss), unwatched.validation) == (13, [])


@pytest.mark.parametrize(
    "model",
    [
        *SMALL,
        clone(SMALL[0]).set_params(hidden_layer_sizes=(8, 6), regularizer=SparseSelective(0.2), top_down="printed"),
        clone(SMALL[0]).set_params(regularizer=None, pretrain_epochs=0, top_down_epochs=0),
        clone(SMALL[1]).set_params(hidden_layer_sizes=(8, 6), tied=True),
        clone(SMALL[1]).set_params(pretrain_epochs=0, spread_epochs=0),
    ],
)
def test_a_saved_model_opens_whole(model, tmp_path):
    frame = pd.DataFrame(X).add_prefix("é")
    (fitted := clone(model).fit(frame, np.array(["a", "b", "c"])[Y])).save(tmp_path / "model")
    again = load(tmp_path / "model")
    assert (again.get_params(), again.history_, again.noise_) == (fitted.get_params(), fitted.history_, fitted.noise_)
    for method in ("predict", "predict_proba", "transform"):
        np.testing.assert_array_equal(getattr(again, method)(frame), getattr(fitted, method)(frame), strict=True)
    with pytest.raises(ValueError, match="feature names"):
        again.predict(frame[frame.columns[::-1]])


@each_kind
def test_bad_input_is_named_and_leaves_the_earlier_fit(model):
    fitted, frame = clone(model).fit(X, Y), pd.DataFrame(X)
    before = fitted.predict_proba(X)
    for cause, attempt in {
        "one class": partial(fitted.fit, X, 0 * Y),
        "X_unlabeled has 3 columns": partial(fitted.fit, X, Y, X[:, :3]),
        "X_unlabeled contains NaN": partial(fitted.fit, X, Y, X * np.nan),
        "same order": partial(fitted.fit, frame, Y, frame[frame.columns[::-1]]),
    }.items():
        with pytest.raises(ValueError, match=cause):
            attempt()
    np.testing.assert_array_equal(fitted.predict_proba(X), before)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("hidden_layer_sizes", ()),
        ("hidden_layer_sizes", (8, 0.5)),
        ("epochs", 0),
        ("top_down_epochs", -1),
        ("batch_size", 0),
        ("learning_rate", 0),
        ("noise", -1),
        ("validation_fraction", 0.9),
        ("top_down", "up"),
        ("regularizer", "sparse"),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        DeepBeliefClassifier(**{name: value}).fit(X, Y)


def test_a_regularizer_that_needs_labels_is_refused():
    with pytest.raises(ValueError, match="needs labels"):
        DeepBeliefClassifier(regularizer=Explicit()).fit(X, Y)


@pytest.mark.parametrize("kind", [DeepBeliefClassifier, SpreadClassifier])
def test_codes_that_are_too_many_to_store_give_the_same_model(kind, monkeypatch):
    X, y = load_digits(return_X_y=True)
    model = kind((20, 15, 10), pretrain_epochs=2, epochs=2, noise=0.0, random_state=0)
    stored = model.fit(X[:200], y[:200]).predict_proba(X)
    monkeypatch.setattr("deepvis.deep.stacking.MOST_STORED", 0)
    np.testing.assert_allclose(model.fit(X[:200], y[:200]).predict_proba(X), stored, atol=1e-3)
