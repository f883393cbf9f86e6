import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.stats import rankdata
from sklearn.base import clone
from torch.testing import assert_close

from deepvis import Selective, Sparse, SparseSelective
from deepvis.regularize.targets import EXAMPLES, UNITS, activity_ratio

ACTIVATIONS = arrays(
    np.float32, array_shapes(min_dims=2, max_dims=2, min_side=4, max_side=25), elements=st.floats(0, 1, width=32)
)


@given(ACTIVATIONS, st.floats(0.25, 0.9), st.integers(1, 3))
def test_joint_targets_follow_the_thesis_algorithm(z, mean, rounds):
    expected = z.astype(np.float64)
    for axis in [UNITS, EXAMPLES] * rounds:
        expected = ((rankdata(expected, axis=axis) - 0.5) / z.shape[axis]) ** (1 / mean - 1)
    np.testing.assert_allclose(SparseSelective(mean, rounds=rounds)(torch.tensor(z)), expected, atol=1e-5)


@given(ACTIVATIONS, st.floats(0.001, 0.999), st.sampled_from([Sparse, Selective, SparseSelective]))
def test_targets_are_probabilities_and_ignore_the_order_of_the_batch(z, mean, kind):
    z = torch.tensor(z)
    targets = kind(mean)(z)
    assert ((targets >= 0) & (targets <= 1)).all()
    assert torch.equal(kind(mean)(z.flip(0, 1)), targets.flip(0, 1))


@pytest.mark.parametrize(("batch", "mean"), [(100, 0.001), (10, 0.01), (2, 0.05), (100, 0.01), (100, 0.05)])
def test_every_batch_size_gets_the_mean_and_a_clear_winner(batch, mean, generator):
    z = torch.rand(batch, 50, generator=generator)
    targets = Selective(mean)(z)
    assert_close(targets.mean(0), torch.full((50,), mean), rtol=0.05, atol=0)
    assert torch.equal(targets.argmax(0), z.argmax(0))
    assert (activity_ratio(targets, EXAMPLES) < max(2.1 * mean, 1.01 / batch) * 1.1).all()


def test_a_tiny_mean_does_not_corrupt_the_second_ranking(generator):
    z = torch.rand(200, 400, generator=generator)
    expected = ((rankdata(rankdata(z, axis=1), axis=0) - 0.5) / 200) ** 99
    np.testing.assert_allclose(SparseSelective(0.01)(z), expected, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_targets_keep_the_type_and_carry_no_gradient(dtype, generator):
    targets = SparseSelective()(torch.rand(30, 8, generator=generator, dtype=dtype, requires_grad=True))
    assert (targets.dtype, targets.requires_grad) == (dtype, False)


def test_activity_ratio_by_hand():
    z = torch.tensor([[1.0, 0, 0, 0], [1e-30, 1e-30, 1e-30, 1e-30], [0.5, 0.5, 0, 0]])
    assert_close(activity_ratio(z, UNITS), torch.tensor([0.25, 1, 0.5]))


def test_settings_can_be_cloned_and_bad_ones_are_named():
    assert clone(SparseSelective(0.1, 0.3)).get_params() == {"mean": 0.1, "strength": 0.3, "rounds": 1}
    with pytest.raises(ValueError, match="mean"):
        SparseSelective(mean=1)(torch.zeros(3, 3))
    with pytest.raises(ValueError, match="matrix"):
        SparseSelective()(torch.zeros(3))


def test_a_few_units_still_get_their_mean(generator):
    targets = SparseSelective(0.01)(torch.rand(100, 8, generator=generator))
    assert_close(targets.mean(0), torch.full((8,), 0.01))
