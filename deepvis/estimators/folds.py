"""Assign images to cross-validation folds, so that copies and the user's groups stay together."""

import numpy as np
import torch
from torch import Tensor

from ..coding.trust import deal_folds
from ..toolbox.duplicates import merge_groups, select_distinct
from ..toolbox.training import make_generator


def _assign_group_folds(class_indices: np.ndarray, groups: np.ndarray, fold_count: int) -> np.ndarray:
    """Greedy stratification: each group, the largest share of a class first, joins the fold with least of its classes."""
    weights = 1 / np.bincount(class_indices)[class_indices]
    order = groups.argsort(stable=True)
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    members.sort(key=lambda rows: -np.bincount(class_indices[rows], weights[rows]).max())
    loads, folds = np.zeros((fold_count, class_indices.max() + 1)), np.zeros_like(class_indices)
    for rows in members:
        folds[rows] = fold = np.lexsort((loads.sum(1), loads[:, class_indices[rows]] @ weights[rows]))[0]
        np.add.at(loads[fold], class_indices[rows], weights[rows])
    return folds


def assign_folds(class_indices: Tensor, duplicates: Tensor, groups: Tensor | None, fold_count: int) -> Tensor:
    """A stratified fold (N,) for each image. `duplicates` and `groups` (N,) give the index of a group's first image."""
    if groups is None:
        return deal_folds(class_indices, duplicates, fold_count, make_generator(0))
    merged = merge_groups(duplicates, groups)
    return torch.from_numpy(_assign_group_folds(class_indices.numpy(), merged.numpy(), fold_count))


def assign_calibration_folds(class_indices: Tensor, duplicates: Tensor, groups: Tensor | None) -> Tensor:
    """One of five folds (N,) for each image, or -1 for a later copy of an image in its class.

    A class that lies within one group is split regardless, since a class that is never held out cannot be calibrated.
    """
    folds = assign_folds(class_indices, duplicates, groups, 5)
    if groups is not None:
        fold_counts = torch.stack([class_indices, folds]).unique(dim=1)[0].bincount()
        folds = folds.where(fold_counts[class_indices] > 1, assign_folds(class_indices, duplicates, None, 5))
    distinct, distinct_folds = select_distinct(duplicates, class_indices), torch.full_like(folds, -1)
    distinct_folds[distinct] = folds[distinct]
    return distinct_folds
