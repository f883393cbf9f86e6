"""Class imbalance, and probabilities for images far from the training set."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import mahalanobis
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score

from deepvis import BagOfWordsClassifier
from deepvis.coding.outliers import ClassGaussians, fit_outlier_detector
from deepvis.coding.trust import cross_validate_scores, fit_calibration
from deepvis.toolbox.profiles import photograph


def make_stripes(count, contrast, random):
    return list(random.normal(size=(count, 32, 32)) + contrast * np.sin(np.arange(32)))


def test_default_finds_a_rare_class(classifier):
    random = np.random.default_rng(0)
    train, test = (make_stripes(100, 0, random) + make_stripes(count, 0.6, random) for count in (5, 100))
    default = BagOfWordsClassifier("fast", n_words=32, random_state=0)
    balanced, by_frequency = (
        model.fit(train, [0] * 100 + [1] * 5).predict(test)
        for model in (default, clone(default).set_params(class_weight=None))
    )
    assert balanced_accuracy_score([0] * 100 + [1] * 100, balanced) > 0.8
    assert balanced[100:].mean() > by_frequency[100:].mean() + 0.1
    assert by_frequency[:100].mean() <= balanced[:100].mean()


def test_fit_calibration_recovers_a_known_bias(generator):
    logits, counts = 1.5 * torch.randn(6000, 3, generator=generator), torch.tensor([100, 20, 4])
    labels = torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]
    assert fit_calibration((logits + 2.5 * counts.log()) / 4, labels, counts) == pytest.approx((4, 2.5), rel=0.1)


def test_every_image_of_a_rare_class_is_held_out():
    labels, folds = torch.tensor([0] * 1995 + [1] * 5), torch.arange(2000) % 5
    _, indices = cross_validate_scores(lambda x, y: lambda x: x, torch.zeros(2000, 2), labels, folds)
    assert labels[indices].sum() == 5


def test_class_gaussians_match_scipy(generator):
    x, labels = torch.randn(90, 4, generator=generator) * torch.tensor([1, 2, 3, 4]), torch.arange(90) % 2
    query, own = torch.tensor([[3.0, -1, 0, 5]]), x[labels == 1].double().numpy()
    actual = ClassGaussians(4, 2, 4).fit(x, labels, pooled_weight=0)(query, torch.tensor([1])).exp() * (1 + 1 / 45)
    precisions = np.eye(4), np.linalg.inv(np.cov(own.T, bias=True))
    np.testing.assert_allclose(
        actual[0, :2], [mahalanobis(query[0], own.mean(0), each) ** 2 for each in precisions], rtol=1e-3
    )


@pytest.mark.parametrize("counts", [(4, 4), (40, 40, 1), (3000, 3000)])
def test_outlier_scores_are_low_for_new_inliers_at_any_class_size(counts, generator):
    def sample(labels):
        return 5 * torch.eye(3, 200)[labels] + torch.randn(len(labels), 200, generator=generator)

    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    detector, _ = fit_outlier_detector(sample(labels), labels, torch.arange(len(labels)) % 5)
    for label in range(len(counts)):
        new_labels = torch.full((200,), label)
        assert detector(sample(new_labels), new_labels).median() < (1.5 if counts[label] > 1 else 4)
        assert detector(sample(new_labels) + 2, new_labels).min() > 7


@pytest.mark.parametrize("parameters", [{}, {"preset": "fast"}, {"preset": "fast", "fine_tune": True}])
def test_probabilities_fall_toward_the_prior_for_other_images(parameters):
    wholes = [photograph(f"{name}.png", 400).numpy() for name in ("brick", "grass", "gravel")]
    train, test = (
        [whole[top : top + 64, left : left + 64] for whole in wholes for top in range(0, 330, 65) for left in lefts]
        for lefts in ((0, 130, 260), (65, 195))
    )
    model = BagOfWordsClassifier(n_words=32, random_state=0, **parameters).fit(train, np.repeat(range(3), 18))
    others = [np.ones((64, 64)), np.eye(64), np.tile(np.arange(64) % 8, (64, 1)), photograph("camera.png", 64)]
    probabilities = model.predict_proba(others)
    assert probabilities.max() < 0.6
    assert model.predict_proba(test).max(1).mean() > 0.85
    np.testing.assert_allclose(probabilities.sum(1), 1)
    np.testing.assert_array_equal(probabilities.argmax(1), model.predict(others))
