"""The range of each column of a table, with and without its outliers."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from .tables import BLOCK_ENTRIES, Table, row_blocks, take

SAMPLE_ROW_COUNT = 2000
MAX_MEDIAN_DEVIATIONS = 10  # 6.7 standard deviations of a normal distribution
MAX_MAGNITUDE_RATIOS = {0.5: 20, 0.75: 4}  # to these quantiles of the nonzero magnitudes


class ColumnStatistics(NamedTuple):
    """Each field has shape (n_features,), in float64.

    The `inlier_` fields leave out outliers. They and the later fields come from a sample of the rows.
    `interior_fraction` counts the values strictly between the inliers' extremes, so it is 0 for an indicator.
    """

    minimum: Tensor
    maximum: Tensor
    zero_fraction: Tensor
    inlier_minimum: Tensor
    inlier_maximum: Tensor
    inlier_mean: Tensor
    low_outlier_fraction: Tensor
    high_outlier_fraction: Tensor
    interior_fraction: Tensor
    distinct_high_outlier_count: Tensor


def _compute_masked_quantile(values: np.ndarray, mask: np.ndarray, quantile: float) -> np.ndarray:
    """The lower `quantile` (n, 1) of each row of `values` (n, m) where `mask` holds; infinite if it never does."""
    indices = (quantile * (mask.sum(1, keepdims=True) - 1)).astype(int)
    return np.take_along_axis(np.sort(np.where(mask, values, np.inf)), indices, 1)


def _limit_magnitudes(values: np.ndarray, is_inlier: np.ndarray) -> np.ndarray:
    """`is_inlier` (n, m) without the `values` far above the typical nonzero magnitude: a heavy tail, or rare codes."""
    magnitudes, is_nonzero = np.abs(values), is_inlier & (values != 0)
    for quantile, ratio in MAX_MAGNITUDE_RATIOS.items():
        is_inlier = is_inlier & (magnitudes / ratio <= _compute_masked_quantile(magnitudes, is_nonzero, quantile))
    return is_inlier


def _limit_deviations(values: np.ndarray, is_inlier: np.ndarray, is_distinct: np.ndarray) -> np.ndarray:
    """`is_inlier` (n, m) without the `values` far from the median of the distinct ones.

    A sentinel counts once, however frequent it is. But several values that form a majority are never outliers.
    """
    is_counted = is_inlier & is_distinct
    deviations = np.abs(values - _compute_masked_quantile(values, is_counted, 0.5))
    median_deviation = _compute_masked_quantile(deviations, is_counted, 0.5)  # 0 for two distinct values or fewer
    is_far = is_inlier & (deviations / MAX_MEDIAN_DEVIATIONS > median_deviation) & (median_deviation > 0)
    is_majority = (is_far.mean(1, keepdims=True) > 0.5) & ((is_far & is_distinct).sum(1, keepdims=True) > 1)
    return is_inlier & (~is_far | is_majority)


def _drop_surplus_zeros(columns: sparse.csr_array) -> np.ndarray:
    """The rows of `columns` (n, m) in any order, as a dense (n, k). If k < m, three quarters of each are still zeros."""
    counts = np.diff(columns.indptr)
    sample = np.zeros((len(counts), min(columns.shape[1], 4 * counts.max() + 1)))
    sample[np.arange(sample.shape[1]) < counts[:, None]] = columns.data
    return sample


def _summarize_inliers(columns: Table, extremes: np.ndarray) -> np.ndarray:
    """The last seven `ColumnStatistics` (7, n), from m values of n `columns` (n, m) and their `extremes` (n, 2)."""
    columns = sparse.csr_array(columns.astype(np.float64))
    sample = _drop_surplus_zeros(columns)
    values = np.sort(np.hstack([sample, extremes]))
    is_distinct = np.c_[np.ones(len(values), bool), values[:, 1:] != values[:, :-1]]
    is_inlier = _limit_deviations(values, _limit_magnitudes(values, np.ones_like(is_distinct)), is_distinct)
    is_inlier |= (values == 0) & ((sample == 0).mean(1, keepdims=True) >= 0.5)  # the zeros of a sparse column
    low = values.min(1, where=is_inlier, initial=np.inf, keepdims=True)
    high = values.max(1, where=is_inlier, initial=-np.inf, keepdims=True)
    means = np.stack([sample.clip(low, high), sample < low, sample > high, (low < sample) & (sample < high)]).mean(2)
    kept_fraction = sample.shape[1] / columns.shape[1]
    means *= kept_fraction
    means[3] += (1 - kept_fraction) * ((low < 0) & (high > 0))[:, 0]
    return np.vstack([low.T, high.T, means, (is_distinct & (values > high)).sum(1)])


def compute_column_statistics(table: Table) -> ColumnStatistics:
    """Find the extremes in one pass over `table` (n_rows, n_features), and the outliers from a sample of its rows."""
    row_count, column_count = table.shape
    minimum = torch.full((column_count,), torch.inf, dtype=torch.float64)
    maximum, zero_counts = -minimum, np.zeros(column_count)
    for rows in row_blocks(table):
        block = take(table, rows)
        minimum, maximum = minimum.minimum(block.amin(0)), maximum.maximum(block.amax(0))
        zero_counts += (block.numpy() == 0).sum(0, dtype=np.int32)

    indices = np.sort(np.random.default_rng(0).choice(row_count, min(row_count, SAMPLE_ROW_COUNT), replace=False))
    columns = table[indices].T.tocsr() if sparse.issparse(table) else table[indices].T
    extremes, block_size = torch.stack([minimum, maximum], 1).numpy(), BLOCK_ENTRIES // len(indices)
    blocks = (slice(start, start + block_size) for start in range(0, column_count, block_size))
    inliers = np.hstack([_summarize_inliers(columns[block], extremes[block]) for block in blocks])
    return ColumnStatistics(minimum, maximum, torch.from_numpy(zero_counts / row_count), *torch.from_numpy(inliers))
