"""Checks on both sides of a model file: that it restores the same model, and that its sizes are safe to allocate."""

from dataclasses import is_dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .presets import Recipe

# Attributes of modules that no fitted output depends on.
TRAINING_ONLY = frozenset({"training", "regularizer", "cost"})
# Each of these multiplies the time or the memory of a prediction, and no stored tensor limits it.
SETTING_RANGES = {
    "rotations": (1, 36),
    "max_side": (1, 2000),
    "zoom": (0.001, 4),
    "patch": (1, 512),
    "step": (1, 2**31),
    "macro": (1, 8),
    "macro_spacing": (1, 32),
    "spacing": (1, 32),
    "stride": (1, 2**31),
    "level": (1, 32),
}


def _get_attributes(value: Any) -> dict[str, Any]:
    attributes = {name: item for name, item in vars(value).items() if not name.startswith("_")}
    if not isinstance(value, nn.Module):
        return attributes
    attributes |= value._modules | value._parameters | value._buffers
    attributes |= {f"hook {key}": hook for key, hook in (value._forward_pre_hooks | value._forward_hooks).items()}
    return {name: item for name, item in attributes.items() if name not in TRAINING_ONLY}


def find_difference(original: Any, restored: Any, path: str) -> str | None:
    """Describe the first part of `original`, which is named `path`, that `restored` does not reproduce."""
    if isinstance(original, nn.Module) or is_dataclass(original):
        if type(original) is not type(restored):
            return f"{path}, which is of type {type(original).__name__}"
        attributes, restored = _get_attributes(original), _get_attributes(restored)
        # An attribute that only the original has is harmless, unless it can take part in a computation.
        original = {name: item for name, item in attributes.items() if name in restored or callable(item)}
    if isinstance(original, list | tuple) and isinstance(restored, list | tuple):
        original, restored = dict(enumerate(original)), dict(enumerate(restored))
    if isinstance(original, dict) and isinstance(restored, dict):
        if unmatched := original.keys() ^ restored.keys():
            return f"{path}.{unmatched.pop()}"
        differences = (find_difference(item, restored[name], f"{path}.{name}") for name, item in original.items())
        return next(filter(None, differences), None)
    if isinstance(original, Tensor) and isinstance(restored, Tensor):
        is_same_layout = (original.shape, original.dtype) == (restored.shape, restored.dtype)
        is_equal = is_same_layout and torch.allclose(original.cpu(), restored, 0, 0, equal_nan=True)
    else:
        is_equal = np.array_equal(original, restored, equal_nan=isinstance(original, float))
    return None if is_equal else path


def check_recipe_sizes(recipe: Recipe, class_count: int, stored_count: int) -> None:
    """Refuse a `recipe` that needs more than the `stored_count` values of its file, before any tensor is allocated."""
    required_count = 0
    for channel in recipe.channels:
        settings = [*(vars(recipe) | vars(channel) | vars(channel.extractor)).items()]
        for name, value in settings + [("level", level) for level in channel.levels]:
            if name in SETTING_RANGES:
                low, high = SETTING_RANGES[name]
                if not (isinstance(value, Real) and low <= float(value) <= high):
                    raise ValueError(f"{name} must be from {low} to {high}, got {value!r}.")
        words, input_size = channel.words, channel.extractor.width
        sizes = [words.n_words, words.n_axes or 0, channel.gaussians, channel.upper.n_words if channel.upper else 0]
        if not all(isinstance(size, int) and size >= 0 for size in sizes):
            raise ValueError(f"Layer sizes must be non-negative integers, got {sizes}.")
        word_count, axis_count, gaussian_count, upper_count = sizes
        if gaussian_count:
            axis_count = axis_count or 3 * input_size // 4
            code_size = 2 * gaussian_count * axis_count
        else:
            required_count += word_count * ((axis_count or input_size) + 4 * upper_count)
            code_size = upper_count or word_count
        cell_count = sum(level**2 for level in channel.levels)
        required_count += input_size * axis_count + cell_count * (1 + code_size * (1 + class_count))
    if required_count > stored_count:
        raise ValueError(f"The settings need at least {required_count} values, but the file holds {stored_count}.")
