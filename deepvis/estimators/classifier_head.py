"""Fit all that follows an image's signature: block weights, the SVM, its calibration and the outlier detector."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..coding.classification import LinearSVM
from ..coding.many_bags import ManyBags, learn_gains
from ..coding.outliers import OutlierDetector, compute_outlier_probabilities, fit_outlier_detector
from ..coding.trust import Calibration, cross_validate_scores, fit_calibration
from ..toolbox.duplicates import FINGERPRINT_SIZE, compute_fingerprints


class TrainingEncoder(nn.Module):
    """Maps images to their float16 signatures followed by their fingerprints, so that each is decoded once."""

    def __init__(self, channels: ManyBags):
        super().__init__()
        self.channels, self.sizes = channels, [channels.width, FINGERPRINT_SIZE]

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([self.channels(images, torch.float16), compute_fingerprints(images)], 1)


class MarginsAndOutlierScore(nn.Module):
    """Maps signatures (N, width) to (N, n_classes + 1): the margins, and then the outlier score."""

    def __init__(self, svm: LinearSVM, detector: OutlierDetector | None):
        super().__init__()
        self.svm, self.detector = svm, detector

    def forward(self, signatures: Tensor) -> Tensor:
        margins = self.svm(signatures)
        scores = self.detector(signatures, margins.argmax(1)) if self.detector else margins.new_zeros(len(margins))
        return torch.cat([margins, scores[:, None]], 1)


class Head(NamedTuple):
    """The fitted parts. `class_counts` (n_classes,) counts the copies of an image once."""

    svm: LinearSVM
    detector: OutlierDetector
    calibration: Calibration
    class_counts: Tensor


def fit_head(channels: ManyBags, signatures: Tensor, class_indices: Tensor, folds: Tensor, C: float) -> Head:
    """Fit the head to `signatures` (N, width). The block weights are set in `channels`, and applied in place."""
    svm = LinearSVM(channels.width, int(class_indices.max()) + 1, C)

    def fit_svm(x: Tensor, y: Tensor, distinct: Tensor | None = None) -> Callable[[Tensor], Tensor]:
        if len(channels.bags) > 1:
            channels.gains = learn_gains(x, y, channels.blocks, distinct=distinct)
        svm.fit(channels.amplify(x), y)
        return lambda held_out: svm(channels.amplify(held_out))

    margins, held_out = cross_validate_scores(fit_svm, signatures, class_indices, folds)
    fit_svm(signatures, class_indices, distinct := (folds >= 0).nonzero()[:, 0])
    detector, outlier_scores = fit_outlier_detector(signatures, class_indices, folds)
    class_counts = class_indices[distinct].bincount()
    mixture = compute_outlier_probabilities(outlier_scores[held_out], len(class_counts))
    return Head(svm, detector, fit_calibration(margins, class_indices[held_out], class_counts, mixture), class_counts)
