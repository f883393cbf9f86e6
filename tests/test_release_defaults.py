"""The default image classifier's accuracy and probabilities on the real data, for `make test-release`."""

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

from deepvis import BagOfWordsClassifier
from deepvis.coding.classification import split_per_class
from deepvis.toolbox.datasets import labelled_images

pytestmark = pytest.mark.release


def compute_calibration_error(confidences, is_correct):
    """The mean gap between confidence and accuracy, over five bins of equal size."""
    bins = np.array_split(confidences.argsort(), 5)
    return np.mean([abs(confidences[indices].mean() - is_correct[indices].mean()) for indices in bins])


@pytest.mark.parametrize(
    ("preset", "min_accuracy", "max_outlier_rate"), [("fast", 0.82, 0.08), ("balanced", 0.89, 0.05)]
)
def test_scene_model_is_calibrated_and_unsure_of_other_images(preset, min_accuracy, max_outlier_rate):
    paths, labels, _ = labelled_images("15-scenes")
    train, test = split_per_class(labels, 100, seed=0)
    model = BagOfWordsClassifier(preset, random_state=0).fit([paths[index] for index in train], labels[train])
    probabilities = model.predict_proba([paths[index] for index in test])
    predictions, confidences = model.classes_[probabilities.argmax(1)], probabilities.max(1)
    accuracy = balanced_accuracy_score(labels[test], predictions)
    calibration_error = compute_calibration_error(confidences, predictions == labels[test])

    # The images with index % 8 < 3 chose the knots of the outlier probability.
    objects = [path for index, path in enumerate(labelled_images("caltech-101").paths) if index % 8 >= 3]
    outlier_rate = (model.predict_proba(objects).max(1) > 0.9).mean()
    noise_confidence = model.predict_proba(list(np.random.default_rng(0).random((20, 256, 256)))).max(1).mean()
    print(
        f"\n{preset}: accuracy {accuracy:.2%}, mean confidence {confidences.mean():.2%}, calibration error "
        f"{calibration_error:.2%}; {outlier_rate:.2%} of {len(objects)} objects above 0.9; noise {noise_confidence:.2f}"
    )
    assert accuracy > min_accuracy
    assert abs(confidences.mean() - accuracy) < 0.02
    assert outlier_rate < max_outlier_rate
    assert noise_confidence < 0.5
