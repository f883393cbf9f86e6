"""Tables with sentinels, heavy tails and offset columns."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from deepvis import DeepBeliefClassifier, RBMEncoder, SpreadClassifier
from deepvis.estimators.column_statistics import compute_column_statistics
from deepvis.estimators.scaling import fit_classifier_scaling, fit_unit_interval, fit_unit_variance
from deepvis.toolbox.profiles import current_profile, digits


def score_features(X_train, X_test, y_train, y_test):
    encoder = RBMEncoder(64, epochs=100, random_state=0).fit(X_train)
    return (
        LogisticRegression(max_iter=300)
        .fit(encoder.transform(X_train), y_train)
        .score(encoder.transform(X_test), y_test)
    )


def insert_sentinels(X, sentinel, layout):
    random = np.random.default_rng(0)
    masks = {
        "one row": np.arange(len(X))[:, None] == 3,
        "many rows": random.random((len(X), 1)) < 0.05,
        "cells": random.random(X.shape) < 0.01,
    }
    return np.where(masks[layout], sentinel, X)


@pytest.fixture(scope="module", params=[0, -8], ids=["binary", "gaussian"])
def clean_split(request, small_digits):
    X, y = small_digits[0] + request.param, small_digits[1]
    split = X[::2], X[1::2], y[::2], y[1::2]
    return split, score_features(*split)


@pytest.mark.parametrize("sentinel", [9999, -9999, 1e30])
@pytest.mark.parametrize("layout", ["one row", "many rows", "cells"])
def test_encoder_with_sentinels_matches_the_clean_table(layout, sentinel, clean_split):
    (X_train, *others), expected = clean_split
    assert score_features(insert_sentinels(X_train, sentinel, layout), *others) > expected - 0.025 > 0.8


@pytest.mark.parametrize("kind", [DeepBeliefClassifier, SpreadClassifier])
@pytest.mark.parametrize("sentinel", [9999, -9999])
def test_classifier_with_a_sentinel_row_stays_accurate(kind, sentinel, clean_split):
    X_train, X_test, y_train, y_test = clean_split[0]
    model = kind((48,), pretrain_epochs=3, epochs=15, noise=0.0, random_state=0)
    assert model.fit(insert_sentinels(X_train, sentinel, "one row"), y_train).score(X_test, y_test) > 0.88


@pytest.mark.parametrize("distort", [np.exp, lambda X: np.sinh(1.5 * X)], ids=["lognormal", "two-sided"])
def test_heavy_tails_keep_most_of_the_accuracy(distort):
    X, y = make_classification(1500, 20, n_informative=8, n_classes=3, class_sep=1.5, random_state=0)
    expected, actual = (score_features(table[::2], table[1::2], y[::2], y[1::2]) for table in (X, distort(X)))
    assert actual > expected - 0.07 > 0.65


@pytest.mark.parametrize(("offset", "unit"), [(2000, 1), (1.7e9, 3600), (-500, 1), (0, 1 / 24)])
def test_dense_column_beside_one_hot_columns_is_encoded(offset, unit):
    random = np.random.default_rng(0)
    values, categories = random.integers(25, size=600), random.integers(4, size=600)
    features = RBMEncoder(random_state=0).fit_transform(np.c_[offset + unit * values, np.eye(4)[categories]])
    for target in (values > 12, categories):
        assert LogisticRegression(max_iter=300).fit(features, target).score(features, target) > 0.95


@pytest.mark.parametrize("shift", [0, -8])
def test_out_of_range_rows_score_below_every_real_row(shift, small_digits):
    X = small_digits[0] + shift
    encoder = RBMEncoder(32, epochs=20, random_state=0).fit(X)
    one_cell = np.where(np.arange(64) == 20, -9999, X[0])
    scores = encoder.score_samples(
        [np.full(64, -1e300), np.full(64, -9999), np.full(64, -99), np.full(64, 9999), one_cell]
    )
    assert scores.max() < encoder.score_samples(X).min()
    assert -np.inf < scores[0] < scores[1] < scores[2]


def test_clean_gaussian_columns_match_standard_scaler():
    X = np.random.default_rng(0).normal([0, 1e6, -5], [1, 3, 1e-3], (5000, 3))
    actual = fit_unit_variance(X, compute_column_statistics(X))(torch.tensor(X))
    np.testing.assert_allclose(actual, StandardScaler().fit_transform(X), atol=1e-5)


@pytest.mark.parametrize("row_count", [100, 1000, 4000])
@pytest.mark.parametrize("to_table", [np.asarray, sparse.csr_array])
def test_pixels_share_one_factor(to_table, row_count):
    pixels = digits(current_profile("quick")).x_train[:row_count].numpy()
    scaling = fit_classifier_scaling(to_table(pixels))
    assert (scaling.clipped, scaling.offset.unique().tolist(), scaling.scale.unique().tolist()) == (True, [0], [1])


def test_sentinel_outside_the_row_sample_is_found_in_an_indicator():
    X = np.eye(4)[np.arange(50_000) % 4]
    X[12_345] = 9999
    assert fit_unit_interval(compute_column_statistics(X)).scale.tolist() == [1] * 4


@pytest.mark.parametrize("visible", ["binary", "gaussian"])
def test_frequent_extreme_values_stay_distinct(visible):
    X = np.c_[np.tile([0, 1, 1000], 100), np.eye(3)[np.arange(300) // 100]]
    scaled = RBMEncoder(2, visible=visible, epochs=1).fit(X).scaling_(torch.tensor(X[:3]))[:, 0]
    assert scaled.diff().min() > 0.4


@given(arrays(float, st.tuples(st.integers(1, 30), st.integers(1, 4)), elements=st.floats(-1e100, 1e100)))
def test_scaling_is_bounded_and_monotonic_in_each_column(X):
    statistics, ordered = compute_column_statistics(X), np.sort(X, 0)
    for scaling in (fit_unit_interval(statistics), fit_unit_variance(X, statistics)):
        scaled = scaling(torch.tensor(ordered))
        assert scaled.abs().max() < 14
        assert (scaled.diff(dim=0) * scaling.scale.sign() >= 0).all()


def test_rare_classes_with_large_values_stay_distinct():
    random = np.random.default_rng(0)
    X, y = random.poisson(1, (1500, 10)), np.digitize(np.arange(1500) % 50, [48, 49])
    X[y == 1, 0], X[y == 2, 0] = random.integers(20, 40, 30), random.integers(200, 400, 30)
    for scaling in (RBMEncoder(2, epochs=1).fit(X).scaling_, fit_classifier_scaling(X)):
        scaled = scaling(torch.tensor(X).double())[:, 0]
        assert scaled[y == 0].max() + 0.05 < scaled[y == 1].min() < scaled[y == 1].max() < scaled[y == 2].min() - 0.05


@pytest.mark.parametrize("row_count", [3, 60])
def test_several_sentinel_codes_do_not_flatten_indicators(row_count):
    X = (np.random.default_rng(0).random((600, 8)) < 0.3).astype(float)
    X[:row_count] = 97 + np.arange(row_count)[:, None] % 3
    for scaling in (RBMEncoder(2, epochs=1).fit(X).scaling_, fit_classifier_scaling(X)):
        assert scaling(torch.tensor([[0.0] * 8, [1.0] * 8])).diff(dim=0).min() >= 0.5


@pytest.mark.parametrize("sentinel", [9999, -9999])
def test_sentinel_in_a_constant_training_column_scores_lowest(sentinel, small_digits):
    X = small_digits[0].copy()
    X[7, 0] = sentinel
    assert RBMEncoder(8, epochs=2, random_state=0).fit(X).score_samples(X).argmin() == 7


def test_sparse_column_statistics_match_numpy():
    X = sparse.random_array((500, 30), density=0.03, rng=0, data_sampler=lambda size: np.resize([-1, 1, 2], size))
    statistics, dense = compute_column_statistics(X.tocsr()), X.toarray()
    np.testing.assert_allclose(statistics.inlier_mean, dense.mean(0), atol=1e-12)
    np.testing.assert_allclose(statistics.interior_fraction, ((dense.min(0) < dense) & (dense < dense.max(0))).mean(0))
