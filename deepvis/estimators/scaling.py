"""Map a user's columns to the inputs of binary or Gaussian visible units, robustly against outliers."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from .column_statistics import ColumnStatistics, compute_column_statistics
from .tables import Table, row_blocks, take

MAX_Z_SCORE = 10.0
MAX_RANGE_GROWTH = 10  # the factor by which a minority of a chunk may widen a range
MIN_CHUNK_ROW_COUNT = 20  # a smaller chunk cannot show which of its values are outliers
OUT_OF_RANGE_PENALTY = 20.0  # in nats, for each unit of scaled distance


@dataclass
class Scaling:
    """The map `(x - offset) / scale`, for the scaled values from `lower` to `upper`. Tensors are (n_features,).

    The excess beyond the bounds is compressed by a double logarithm, which keeps the order of the outliers and little
    of their size. If `clipped`, the results are confined to [0, 1], and the excess has only the room above `upper`.
    """

    offset: Tensor
    scale: Tensor
    lower: Tensor
    upper: Tensor
    clipped: bool

    def _standardize(self, block: Tensor) -> Tensor:
        return block.sub_(self.offset.to(block.dtype)).div_(self.scale.to(block.dtype)).float().clamp_(-1e15, 1e15)

    def __call__(self, block: Tensor) -> Tensor:
        """Scale `block` (K, n_features), which is overwritten, in its own precision, and return float32."""
        scaled = self._standardize(block)
        if self.clipped and not self._has_tail_room:
            return scaled.clamp_(0, 1)
        bounded = scaled.clamp(self.lower, self.upper)
        excess = scaled.sub_(bounded)
        if not excess.any():
            return bounded
        tail = excess.abs().log1p_().log1p_().copysign_(excess)
        return bounded.addcmul_(tail, (1 - self.upper) / 2).clamp_(0, 1) if self.clipped else bounded.add_(tail)

    @cached_property
    def _has_tail_room(self) -> bool:
        return bool((self.upper < 1).any())

    def compute_penalty(self, block: Tensor) -> Tensor:
        """Minus the log-density (K,) of a Laplace tail beyond the bounds. `block` (K, n_features) is overwritten."""
        scaled = self._standardize(block)
        return OUT_OF_RANGE_PENALTY * (scaled - scaled.clamp(self.lower, self.upper)).abs_().sum(1)

    def undo(self, block: Tensor) -> Tensor:
        """From the model's inputs (K, n_features) back to the user's units, in float64."""
        return torch.addcmul(self.offset, block.double(), self.scale)

    def state_dict(self) -> dict[str, Tensor]:
        """The tensors, by the names that a model file gives them."""
        return {"offset": self.offset, "scale": self.scale, "lower": self.lower, "upper": self.upper}


def pop_scaling(tensors: dict[str, Tensor], column_count: int, clipped: bool) -> Scaling:
    """Remove the entries of `Scaling.state_dict` from `tensors`, and rebuild the scaling."""
    fields = [tensors.pop(name) for name in ("offset", "scale", "lower", "upper")]
    if any(field.shape != (column_count,) for field in fields):
        raise ValueError(f"The scaling must have {column_count} columns.")
    offset, scale, lower, upper = fields
    return Scaling(offset, scale, lower, upper, clipped)


@dataclass
class ScaledRows:
    """Serves scaled batches of `table` to a trainer."""

    table: Table
    scaling: Scaling

    def __len__(self) -> int:
        return self.table.shape[0]

    def __getitem__(self, rows: Tensor) -> Tensor:
        return self.scaling(take(self.table, rows.numpy()))


def _find_sparse_wide_columns(statistics: ColumnStatistics) -> Tensor:
    """Columns (n_features,) that are mostly zero and otherwise large, as a constant column with a sentinel is.

    They get a scale of their own, and no say in decisions about the whole table.
    """
    spans = statistics.inlier_maximum - statistics.inlier_minimum
    return (statistics.zero_fraction >= 0.9) & (spans > 2 * spans[spans > 0].median())


def _is_sparse_and_non_negative(statistics: ColumnStatistics) -> bool:
    """Whether at least a tenth of the entries are zero, and none but outliers is negative."""
    is_negative = (statistics.inlier_minimum < 0) & ~_find_sparse_wide_columns(statistics)
    return not is_negative.any() and bool(statistics.zero_fraction.mean() >= 0.1)


def _fit_unit_interval(statistics: ColumnStatistics) -> tuple[Scaling, Tensor]:
    """The scaling of `fit_unit_interval`, and which columns (n_features,) do not share the common factor."""
    low, high = statistics.inlier_minimum, statistics.inlier_maximum
    is_often_zero = statistics.zero_fraction >= 0.1
    low, high = low.where(~is_often_zero, low.clamp(max=0)), high.where(~is_often_zero, high.clamp(min=0))
    origin = low.clamp(max=0)
    extent = high - origin
    has_offset = low > 3 * (high - low)  # such as a year, or any positive constant
    is_sparse_wide = _find_sparse_wide_columns(statistics)
    extents = extent[(extent > 0) & ~has_offset & ~is_sparse_wide]
    extents = extents if len(extents) else extent.new_ones(1)
    common_extent = extents.max()

    is_often_used = statistics.inlier_mean - origin > extent / 20
    true_extent = statistics.maximum - origin
    own_extent = true_extent.where(true_extent <= common_extent, extent)  # no value in the common range is an outlier
    has_other_units = (own_extent < common_extent / 1000) | (is_often_used & (own_extent < common_extent / 4))
    # Large values that are frequent, or that vary, are data and not a sentinel.
    min_tail_fraction = torch.where(statistics.distinct_high_outlier_count > 1, 0.005, 0.1)
    has_other_units |= (statistics.high_outlier_fraction >= min_tail_fraction) & (true_extent > common_extent)
    is_range_shared = extents.median() >= common_extent / 2
    is_stray = is_sparse_wide & (statistics.zero_fraction >= 0.998) & (statistics.interior_fraction == 0)
    is_separate = (high > low) & ~is_stray & (has_other_units | has_offset | is_sparse_wide | ~is_range_shared)

    # Frequent outliers, which may be a class of their own, keep part of the interval to themselves.
    span = high - low
    low_margin = (10 * statistics.low_outlier_fraction).clamp(max=1) * ~is_often_zero
    low = low - span * low_margin
    tail_room = span * (50 * statistics.high_outlier_fraction).clamp(max=1)
    high = high + tail_room
    is_inverted = is_sparse_wide & is_separate & (statistics.inlier_maximum <= 0)  # its zeros are to stay zeros
    low, high = low.where(~is_inverted, high), high.where(~is_inverted, low)
    offset = low.where(is_separate | has_offset, origin.where(~is_stray, 0))
    scale = (high - low).where(is_separate, common_extent)
    upper = (1 - tail_room / scale).where(is_separate & ~is_inverted, 1).float()
    return Scaling(offset, scale, torch.zeros_like(upper), upper, clipped=True), is_separate & ~is_sparse_wide


def fit_unit_interval(statistics: ColumnStatistics) -> Scaling:
    """Map the inliers to [0, 1].

    Pixels share one factor, or a corner that is rarely lit would count as much as the center. A column in other units
    is mapped from its own minimum and maximum, and so is every column if most do not share a range.
    """
    return _fit_unit_interval(statistics)[0]


def suits_binary_units(statistics: ColumnStatistics) -> bool:
    """Whether the table is sparse and non-negative, and has no dense measurement among columns of another kind.

    Binary units learn little from such a column, be it a year beside pixels or a fraction beside indicators.
    """
    is_varying = statistics.inlier_minimum < statistics.inlier_maximum
    is_mostly_indicators = bool(statistics.interior_fraction[is_varying].median() == 0)
    is_other_kind = _fit_unit_interval(statistics)[1] | (is_mostly_indicators & (statistics.interior_fraction > 0.5))
    return _is_sparse_and_non_negative(statistics) and not (is_other_kind & (statistics.zero_fraction < 0.1)).any()


def fit_unit_variance(table: Table, statistics: ColumnStatistics) -> Scaling:
    """Standardize each column of `table`, by its moments after winsorizing. A constant column becomes zero."""
    low, high = statistics.inlier_minimum, statistics.inlier_maximum
    is_constant = low == high
    center = statistics.inlier_mean.where(~is_constant, low)
    span = (high - low).where(~is_constant, 1.0)  # keeps the squares from overflowing
    moments = low.new_zeros(2, len(low))
    for rows in row_blocks(table):
        block = take(table, rows).double().clamp_(low, high).sub_(center).div_(span)
        moments += torch.stack([block.sum(0), block.square_().sum(0)]) / table.shape[0]
    mean, deviation = center + span * moments[0], span * (moments[1] - moments[0] ** 2).sqrt()
    scale = deviation.where(deviation > 0, deviation.max() if deviation.any() else 1.0)
    lower = ((low - mean) / scale).where(statistics.minimum < low, -MAX_Z_SCORE).clamp(min=-MAX_Z_SCORE)
    upper = ((high - mean) / scale).where(statistics.maximum > high, MAX_Z_SCORE).clamp(max=MAX_Z_SCORE)
    return Scaling(mean, scale, lower.float(), upper.float(), clipped=False)


def fit_classifier_scaling(table: Table) -> Scaling:
    """[0, 1] for columns that suit binary units and share a range, as pixels do. Any other table is standardized.

    Beside indicators, a skewed column such as an income would otherwise be squeezed toward zero.
    """
    statistics = compute_column_statistics(table)
    scaling, is_separate = _fit_unit_interval(statistics)
    is_binary = suits_binary_units(statistics) and not is_separate.any()
    return scaling if is_binary else fit_unit_variance(table, statistics)


def extend_scaling(scaling: Scaling, table: Table) -> Scaling:
    """`scaling` for the next rows of a stream: the range of a binary unit grows to hold new inliers.

    Raises `ValueError` if most of a column contradicts the scale in any other way.
    """
    lowest = -scaling.offset.clamp(min=0) / scaling.scale - 0.5 if scaling.clipped else -2 * MAX_Z_SCORE
    highest = MAX_RANGE_GROWTH if scaling.clipped else 2 * MAX_Z_SCORE
    counts, out_of_range_count = torch.zeros(2, table.shape[1], dtype=torch.long), 0
    for rows in row_blocks(table):
        scaled = scaling._standardize(take(table, rows))
        counts += torch.stack([scaled < lowest, scaled > highest]).sum(1)
        out_of_range_count += int(((scaled < 0) | (scaled > 1)).any())
    is_low, is_high = counts > max(5, table.shape[0] / 2)
    if (is_refused := is_low if scaling.clipped else is_low | is_high).any():
        raise ValueError(
            f"Column {int(is_refused.nonzero()[0])} lies far outside the range of the first rows, which set the scale. "
            "Start again with a larger, random sample of the stream."
        )
    if not (scaling.clipped and out_of_range_count):
        return scaling

    statistics = compute_column_statistics(table)
    own_scaling = fit_unit_interval(statistics)
    maximum = statistics.maximum.minimum(own_scaling.offset + own_scaling.scale.clamp(min=0))
    low, high = ((x - scaling.offset) / scaling.scale for x in (statistics.inlier_minimum.clamp(min=0), maximum))
    is_informative = (statistics.minimum < statistics.maximum) & (table.shape[0] >= MIN_CHUNK_ROW_COUNT)
    max_growth = torch.where(is_high, torch.inf, MAX_RANGE_GROWTH).where(is_informative, 2) * (scaling.scale > 0)
    low, high = low.clamp(max=0).where(1 - low <= max_growth, 0), high.clamp(min=1).where(high <= max_growth, 1)
    return replace(scaling, offset=scaling.offset + low * scaling.scale, scale=(high - low) * scaling.scale)
