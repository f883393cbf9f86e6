from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import entropy
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_score

from deepvis.experiments.digits import (
    FIGURE_3_13,
    FIGURE_3_14,
    MNIST_PROBE,
    RIDGES,
    choose_ridge,
    class_entropy,
    digit_encoder,
    digit_experiment,
    measure_candidate,
    measure_held_out,
    probe_errors,
    softmax_path,
    thirds,
)
from deepvis.experiments.runner import run_experiment
from deepvis.toolbox.datasets import Digits
from deepvis.toolbox.profiles import current_profile, recorded

EXPERIMENTS = pytest.mark.parametrize("experiment", [FIGURE_3_13, FIGURE_3_14, MNIST_PROBE], ids=lambda e: e.name)


@pytest.fixture
def profile(monkeypatch):
    monkeypatch.setenv("DEEPVIS_PROFILE", "quick")
    return replace(current_profile(), digit_units=32)


@pytest.fixture
def data(small_digits):
    x, y = torch.tensor(small_digits[0] / 16).float(), torch.tensor(small_digits[1])
    return Digits(x[:1200], y[:1200], x[1200:], y[1200:])


def test_class_entropy_agrees_with_scipy(data):
    totals = np.stack([data.x_test[data.y_test == digit].sum(0) for digit in range(10)])
    used = totals.sum(0) > 0
    ours = class_entropy(data.x_test, data.y_test).numpy()
    np.testing.assert_allclose(ours[used], entropy(totals[:, used]), atol=1e-5)
    assert np.isnan(ours[~used]).all()


def test_the_probe_agrees_with_scikit_learn(data):
    z, ridges = 4 * (data.x_train - data.x_train.mean(0)), (1e-1, 1e-2, 1e-3)
    for ridge, probe in zip(ridges, softmax_path(z, data.y_train, ridges), strict=True):
        peer = LogisticRegression(alpha=len(z) * ridge, tol=1e-8, max_iter=2000).fit(z.double(), data.y_train)
        np.testing.assert_allclose((z @ probe[:-1] + probe[-1]).softmax(1), peer.predict_proba(z), atol=0.03)


def test_the_test_labels_choose_nothing(data):
    honest = probe_errors(data.x_train, data.x_test, data)
    wrong = probe_errors(data.x_train, data.x_test, data._replace(y_test=(data.y_test + 1) % 10))
    assert honest.pop("test error") < 12 < 90 < wrong.pop("test error")
    assert honest == wrong


def test_the_encoder_never_sees_the_validation_digits(data, profile):
    first, second = (digit_encoder(profile, None, 1) for _ in range(2))
    measure_held_out(first, data)
    np.testing.assert_array_equal(first.components_, second.fit(data.x_train[:1000]).components_)


def test_cross_validation_agrees_with_scikit_learn(data):
    z = (data.x_train - data.x_train.mean(0)).double()
    peers = [LogisticRegression(alpha=800 * ridge, tol=1e-6, max_iter=2000) for ridge in RIDGES]
    split = PredefinedSplit(np.arange(1200) % 3)
    errors = [100 - 100 * cross_val_score(peer, z / z.std(), data.y_train, cv=split).mean() for peer in peers]
    ours = choose_ridge(data.x_train, data.y_train, thirds)
    assert ours["validation error"] == pytest.approx(min(errors), abs=0.2)
    assert errors[RIDGES.index(ours["ridge"])] == pytest.approx(min(errors), abs=0.2)


def test_a_candidate_is_scored_without_the_test_digits(data, profile):
    scores = measure_candidate(digit_encoder(profile, None, 5), data._replace(x_test=None, y_test=None))
    assert 0 < scores["validation error"] < 50


@pytest.mark.parametrize(
    ("name", "free"), [("mnist-probe", "random_state"), ("figure-3.14", "mean")], ids=["recipes", "strengths"]
)
def test_only_the_winners_of_a_search_are_tested(name, free):
    def recipe(trial):
        settings = trial["settings"] | trial["settings"].get("regularizer settings", {})
        return {key: value for key, value in settings.items() if key not in (free, "candidate", "regularizer settings")}

    trials = recorded(name)["trials"]
    searched = [trial for trial in trials if "candidate" in trial["settings"]]
    assert searched
    assert not any("test error" in trial["scores"] for trial in searched)
    for kind in {trial["settings"]["regularizer"] for trial in searched}:
        rivals = [trial for trial in searched if trial["settings"]["regularizer"] == kind]
        winner = min(rivals, key=lambda trial: trial["scores"]["validation error"])
        tested = [trial for trial in trials if trial["settings"]["regularizer"] == kind and trial not in rivals]
        assert tested
        assert all(recipe(trial) == recipe(winner) for trial in tested)


def test_encoders_that_cannot_be_told_apart_are_refused(profile, tmp_path):
    twins = digit_experiment("twins", "Twins", lambda profile: [digit_encoder(profile, None, 1)] * 2)
    with pytest.raises(ValueError, match="listed once"):
        run_experiment(twins, profile, tmp_path)


@EXPERIMENTS
def test_the_experiments_run_on_the_quick_profile(experiment, profile, tmp_path):
    for trial in run_experiment(experiment, profile, tmp_path)["trials"]:
        assert np.isfinite(list(trial["scores"].values())).all()


@EXPERIMENTS
def test_the_records_hold_the_trials_that_the_code_lists(experiment, monkeypatch):
    monkeypatch.setenv("DEEPVIS_PROFILE", "full")
    assert [trial["settings"] for trial in recorded(experiment.name)["trials"]] == experiment.trials(current_profile())
