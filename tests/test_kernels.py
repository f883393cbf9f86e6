import threading

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.stats import rankdata
from torch.testing import assert_close

from deepvis.toolbox import kernels
from deepvis.toolbox.parallel import parallel_map

MATRICES = array_shapes(min_dims=2, max_dims=2, max_side=20)
FLOATS = st.floats(width=32, allow_nan=False)


def ranks(values, dim):
    return kernels.map_ranks(values, torch.arange(1, values.shape[dim] + 0.5, 0.5), dim)


@given(arrays(np.float32, MATRICES, elements=FLOATS) | arrays(np.int16, MATRICES), st.sampled_from([0, 1]))
def test_both_routes_rank_as_scipy_does(values, dim):
    for tensor in (torch.tensor(values), torch.tensor(values).double(), torch.tensor(values).T.contiguous().T):
        np.testing.assert_array_equal(ranks(tensor, dim), rankdata(values, axis=dim))


def test_ranks_tell_neighbouring_floats_apart_and_tie_the_two_zeros():
    values = torch.tensor([[np.nextafter(np.float32(0.5), 1), 0.5, -0.0, 0.0]], dtype=torch.float32)
    assert ranks(values, 1).tolist() == [[4, 3, 1.5, 1.5]]


@pytest.mark.parametrize("width", [2**16, 2**16 + 1])
def test_ranks_of_rows_at_the_limit_of_a_32_bit_key(width, generator):
    values = torch.randint(-(2**15), 2**15, (2, width), dtype=torch.int16, generator=generator)
    np.testing.assert_array_equal(ranks(values, 1), rankdata(values, axis=1))


@given(arrays(np.float32, MATRICES, elements=FLOATS), st.sampled_from([0, -1]))
def test_bfloat16_maximum(values, dim):
    rounded = torch.tensor(values).bfloat16()
    assert torch.equal(kernels.amax(rounded, dim).float(), rounded.float().amax(dim))


@given(arrays(np.float32, MATRICES, elements=FLOATS), st.sampled_from([torch.float32, torch.float64, torch.bfloat16]))
def test_the_place_of_the_largest_magnitude(values, dtype):
    values = torch.tensor(values).to(dtype)
    assert torch.equal(values.abs().gather(1, kernels.argmax_abs(values)), values.abs().amax(1, keepdim=True))


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("avx512", [False, True])
def test_large_products_match_float64(turned, avx512, generator, monkeypatch):
    monkeypatch.setattr(kernels, "HAS_AVX512", avx512)
    a, b = torch.randn(3, 200, 200, generator=generator), torch.randn(200, 200, generator=generator)
    a, b = (a.mT, b.T) if turned else (a[:, ::2], b[:, 5:])
    with torch.no_grad():
        assert_close(kernels.matmul(a, b).double(), a.double() @ b.double(), atol=1e-3, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_coins_are_fair_independent_and_certain_at_the_ends(dtype, generator):
    p = torch.tensor([0, 1, 0.001, 0.3, 0.5, 0.5, 0.9], dtype=dtype)
    coins = kernels.bernoulli(p.expand(300_001, -1), generator)
    assert ((coins.mean(0) - p).abs() <= 4 * (p * (1 - p) / len(coins)).sqrt()).all()
    assert_close(coins[:, 2:].T.corrcoef(), torch.eye(5, dtype=dtype), atol=0.01, rtol=0)


def test_precision_can_be_forced_and_a_typo_is_refused(monkeypatch):
    monkeypatch.setenv("DEEPVIS_PRECISION", "float32")
    assert kernels.product_dtype(torch.zeros(1)) == torch.float32
    monkeypatch.setenv("DEEPVIS_PRECISION", "fp32")
    with pytest.raises(ValueError, match="DEEPVIS_PRECISION"):
        kernels.product_dtype(torch.zeros(1))


def test_parallel_map_reads_little_ahead_and_restores_the_thread_count():
    before, seen, later = torch.get_num_threads(), [], []
    torch.set_num_threads(3)
    try:
        results = parallel_map(seen.append, range(1000))
        next(results)
        results.close()
        thread = threading.Thread(target=lambda: later.append(torch.get_num_threads()))
        thread.start()
        thread.join()
        assert len(seen) < 10
        assert later == [3] == [torch.get_num_threads()]
    finally:
        torch.set_num_threads(before)
