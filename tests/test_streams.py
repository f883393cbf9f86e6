import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from deepvis import Explicit, RBMEncoder, SparseSelective, load
from deepvis.regularize.penalties import NairHintonPenalty, SparsifyingLogistic


def streamed(model, X, size, passes=1):
    for start in list(range(0, len(X), size)) * passes:
        model.partial_fit(X[start : start + size])
    return model


def error(model, X):
    return np.square(model.inverse_transform(model.transform(X)) - X).mean()


@pytest.mark.parametrize(("shift", "size"), [(0, 100), (0, 601), (-8, 601)])
def test_a_stream_learns_about_as_well_as_fit(shift, size, small_digits):
    X, model = small_digits[0] + shift, RBMEncoder(32, epochs=20, random_state=0)
    assert error(streamed(clone(model), X, size, passes=20), X) < 1.25 * error(model.fit(X), X) < 0.8 * X.var(0).mean()


def test_a_seed_fixes_the_stream_and_a_saved_model_goes_on(small_digits, tmp_path):
    X, model = small_digits[0], RBMEncoder(8, SparseSelective(mean=0.2), chains=0, random_state=0)
    streamed(clone(model), X[:900], 300).save(tmp_path / "half")
    resumed, whole = streamed(load(tmp_path / "half"), X[900:], 300), streamed(model, X, 300)
    np.testing.assert_array_equal(resumed.components_, whole.components_)
    assert resumed.n_rows_seen_ == len(X)


def test_larger_values_widen_the_range_and_others_are_refused(small_digits):
    X = small_digits[0]
    model = RBMEncoder(8).partial_fit(X[:200] / 4).partial_fit(X)
    assert (model.scaling_.scale.numpy() >= X.max(0)).all()
    before = model.transform(X)
    with pytest.raises(ValueError, match="outside the range"):
        model.partial_fit(X - 100)
    np.testing.assert_array_equal(model.transform(X), before)


def test_divergence_names_the_rate_and_keeps_the_model(small_digits):
    model = RBMEncoder(8, visible="gaussian").partial_fit(X := small_digits[0])
    before = model.transform(X)
    with pytest.raises(ValueError, match="learning rate 1000"):
        model.set_params(learning_rate=1000).partial_fit(X)
    np.testing.assert_array_equal(model.transform(X), before)


def test_a_regularizer_that_needs_labels_is_refused(small_digits):
    with pytest.raises(ValueError, match="Use fit"):
        RBMEncoder(20, Explicit()).partial_fit(*small_digits)


def test_gibbs_does_not_change_later_training(small_digits):
    X = small_digits[0]
    sampled, expected = (RBMEncoder(4, random_state=0).partial_fit(X) for _ in range(2))
    sampled.gibbs(X[:5])
    np.testing.assert_array_equal(sampled.partial_fit(X).components_, expected.partial_fit(X).components_)


@pytest.mark.parametrize("invalid", [{"learning_rate": 1000}, {"momentum": 1}, {"chains": -1}])
def test_failed_first_partial_fit_leaves_the_encoder_unfitted(invalid, small_digits):
    X, encoder = small_digits[0], RBMEncoder(8, visible="gaussian", random_state=0)
    failed = clone(encoder).set_params(**invalid)
    with pytest.raises(ValueError, match=r"rate 1000|momentum|chains"):
        failed.partial_fit(X[:, :20])
    with pytest.raises(NotFittedError):
        failed.transform(X[:, :20])
    failed.set_params(**encoder.get_params())
    np.testing.assert_array_equal(failed.partial_fit(X).components_, encoder.partial_fit(X).components_)


@pytest.mark.parametrize("first_call", ["fit", "partial_fit"])
def test_partial_fit_continues_the_running_mean(first_call, small_digits):
    X, encoder = small_digits[0][:100], RBMEncoder(8, NairHintonPenalty(decay=0.9), epochs=30, random_state=0)
    getattr(encoder, first_call)(X)
    previous, batch_mean = encoder._regularizer_state["NairHintonPenalty"].numpy(), encoder.transform(X[:2]).mean(0)
    actual = encoder.partial_fit(X[:2])._regularizer_state["NairHintonPenalty"]
    np.testing.assert_allclose(actual, 0.9 * previous + 0.1 * batch_mean, rtol=1e-5)
    assert encoder.regularizer.state_dict() == {}


@pytest.mark.parametrize("regularizer", [NairHintonPenalty(), SparsifyingLogistic()])
def test_saved_stream_resumes_with_chains_velocities_and_running_mean(regularizer, small_digits, tmp_path):
    X, encoder = small_digits[0], RBMEncoder(8, regularizer, momentum=0.5, random_state=0)
    encoder.partial_fit(X[:500]).save(tmp_path / "model")
    resumed = load(tmp_path / "model").partial_fit(X[500:])
    np.testing.assert_array_equal(resumed.components_, encoder.partial_fit(X[500:]).components_)


@pytest.mark.parametrize("sentinel", [9999, -9999])
@pytest.mark.parametrize("chunk_size", [0, 300])
@pytest.mark.parametrize("shift", [0, -8])
def test_sentinel_row_in_a_stream_leaves_the_scale_unchanged(shift, chunk_size, sentinel, small_digits):
    X = small_digits[0] + shift
    encoder = RBMEncoder(8, random_state=0).partial_fit(X[:900])
    expected = encoder.scaling_.scale.numpy().copy()
    encoder.partial_fit(np.vstack([X[900 : 900 + chunk_size], np.full(64, sentinel)]))
    np.testing.assert_array_equal(encoder.scaling_.scale, expected)


def test_stream_extends_an_offset_column_in_both_directions():
    def make_chunk(first_year):
        return np.c_[first_year + np.arange(100) % 5, np.eye(4)[np.arange(100) % 4]]

    encoder = RBMEncoder(8, visible="binary", random_state=0)
    for first_year in (2010, 2015, 2000):
        encoder.partial_fit(make_chunk(first_year))
    assert (encoder.scaling_.offset[0], encoder.scaling_.scale[0]) == pytest.approx((2000, 19))


@pytest.mark.parametrize(("row_count", "sentinel"), [(1, 99), (6, 9999), (50, 99), (50, 9999)])
def test_chunk_of_sentinels_leaves_the_scale_unchanged(row_count, sentinel, small_digits):
    encoder = RBMEncoder(8, random_state=0).partial_fit(small_digits[0])
    assert encoder.partial_fit(np.full((row_count, 64), sentinel)).scaling_.scale.unique().tolist() == [16]
