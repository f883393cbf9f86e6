"""Checks of parameters and labels that several estimators share."""

import inspect
from numbers import Integral, Real
from typing import Any

import numpy as np


def check_boolean_parameters(owner: Any, prefix: str = "") -> None:
    """Require a boolean for each parameter of `owner` whose default is one, since the string "False" is true."""
    for name, parameter in inspect.signature(type(owner)).parameters.items():
        value = getattr(owner, name, False)
        if isinstance(parameter.default, bool) and not isinstance(value, Integral | np.bool_):
            raise ValueError(f"{prefix}{name} must be True or False, got {value!r}.")


def check_regularizer(regularizer: Any, keyword: str | None = None) -> None:
    """Require a regularizer, `None`, or the string `keyword` if the estimator has one."""
    if regularizer is None or (isinstance(regularizer, str) and regularizer == keyword):
        return
    is_instance = callable(regularizer) and not isinstance(regularizer, type)
    if not (is_instance and isinstance(getattr(regularizer, "strength", None), Real)):
        choices = f"None, {keyword!r}" if keyword else "None"
        raise ValueError(
            f"regularizer must be {choices} or a callable object with a numeric `strength`, such as SparseSelective(), "
            f"got {regularizer!r}."
        )
    if hasattr(regularizer, "get_params"):
        check_boolean_parameters(regularizer, prefix="regularizer.")


def check_no_missing(values: Any, name: str) -> None:
    """Refuse None, NaN, NaT and pandas' NA among `values`, before NumPy turns a NaN beside strings into "nan"."""
    if values is None or (isinstance(values, np.ndarray) and values.dtype.kind in "biuU"):
        return
    for index, value in enumerate(np.asarray(values, dtype=object).flat):
        is_equal = value == value  # NA for pandas' NA, whose truth value raises
        if value is None or type(is_equal).__name__ == "NAType" or not is_equal:
            raise ValueError(f"Input {name} contains NaN or None, at index {index}. Remove that sample, or label it.")
