"""Read a user's array or sparse matrix in blocks of rows, so that it is never densified or copied whole."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

Table = Any  # a validated (N, I) NumPy array or SciPy CSR matrix
NUMERIC = [np.dtype(code).type for code in "f8 f4 f2 i8 i4 i2 i1 u4 u2 u1 ?".split()]  # others become the first
BLOCK_ENTRIES = 2**20


def from_tensor(X: Any) -> Any:
    """A tensor on any device as a NumPy array; anything else as it is."""
    if not isinstance(X, Tensor):
        return X
    return (X.float() if X.dtype == torch.bfloat16 else X).numpy(force=True)


def take(table: Table, rows: np.ndarray | slice) -> Tensor:
    """A dense floating-point copy of `table[rows]`."""
    block = table[rows].toarray() if sparse.issparse(table) else table[rows]
    tensor = torch.from_numpy(block.copy() if isinstance(rows, slice) else np.asarray(block))
    return tensor.float() if tensor.itemsize <= 2 or tensor.dtype == torch.float32 else tensor.double()


def row_blocks(table: Table, width: int = 1) -> Iterator[slice]:
    """Slices that cover the table, each of about a million entries when rows are at least `width` wide."""
    size = max(16, BLOCK_ENTRIES // max(table.shape[1], width))
    return (slice(start, start + size) for start in range(0, table.shape[0], size))
