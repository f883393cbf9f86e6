"""Near-duplicates and groups share a fold, and distinct images do not merge."""

import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.base import clone

from deepvis import assess
from deepvis.estimators.folds import assign_folds
from deepvis.toolbox.duplicates import compute_fingerprints, find_duplicates, merge_groups
from deepvis.toolbox.images import read_image
from deepvis.toolbox.profiles import PHOTOGRAPHS, current_profile, digits, photograph


def recompress(image, quality):
    image.save(content := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(content)


def rescale(image, factor):
    return image.resize([round(side * factor) for side in image.size], Image.Resampling.BICUBIC)


def group_images(images, colour=False):
    fingerprints = [compute_fingerprints(read_image(image, colour=colour)[None]) for image in images]
    return find_duplicates(torch.cat(fingerprints), torch.zeros(len(images), dtype=torch.long)).tolist()


@pytest.fixture(scope="module")
def crops():
    """Two disjoint crops of each of ten photographs."""
    halves = [half for name in PHOTOGRAPHS.split() for half in photograph(name, 240).chunk(2, dim=1)]
    return [Image.fromarray((255 * half[:96, :96]).byte().numpy()) for half in halves]


@pytest.mark.parametrize(
    "make_copy",
    [
        lambda image: recompress(image, 50),
        lambda image: rescale(image, 0.6),
        lambda image: recompress(rescale(image, 2.3), 75),
        lambda image: np.array(image, np.uint16) * 257,
        lambda image: image.convert("RGB"),
    ],
)
def test_copy_joins_its_original(make_copy, crops):
    assert group_images(crops + [make_copy(crop) for crop in crops]) == [*range(20)] * 2


def test_handwritten_ones_stay_distinct():
    data = digits(current_profile("quick"))
    ones = list(data.x_train[data.y_train == 1].view(-1, 28, 28))
    assert group_images(ones) == list(range(len(ones)))


def test_same_layout_with_another_texture_color_or_object_stays_distinct():
    disc = np.hypot(*np.indices((96, 96)) - 48) < 30
    textured = [disc * (0.8 + 0.2 * np.random.default_rng(seed).normal(size=(96, 96))) for seed in range(3)]
    colored = [disc[..., None] * np.array(color) for color in ([0.587, 0.2, 0.2], [0.2, 0.397, 0.2])]
    marked = disc.astype(float)
    marked[44:50, 44:50] = 0
    for images in (textured, colored, [marked, disc]):
        assert group_images(images, colour=True) == list(range(len(images)))


def test_identical_constant_images_are_grouped():
    assert group_images([np.zeros((9, 9)), np.eye(9), np.zeros((9, 9))]) == [0, 1, 0]


def test_recompressed_copies_do_not_make_arbitrary_labels_learnable(classifier, crops):
    images = [copy for crop in crops for copy in (crop, recompress(crop, 75), rescale(crop, 0.8))]
    labels = np.repeat(["a", "b"] * 10, 3)  # the two halves of each photograph get different labels
    model = clone(classifier).set_params(n_words=16)
    result = assess(model, images, labels, cv=3)
    assert (result.distinct.tolist(), result.accuracy < 0.65) == ([10, 10], True)
    assert model.fit(images, labels).predict_proba(images).max(1).mean() < 0.7


def test_groups_keep_different_images_of_one_subject_together(classifier):
    random = np.random.default_rng(0)
    subjects = random.random((12, 40, 40))
    images = [subject + 0.12 * random.normal(size=(40, 40)) for subject in subjects for _ in range(4)]
    labels, groups = np.repeat([0, 1] * 6, 4), np.repeat([f"subject {index}" for index in range(12)], 4)
    model = clone(classifier).set_params(n_words=16)
    leaked, grouped = (assess(model, images, labels, cv=3, groups=each) for each in (None, groups))
    assert (leaked.distinct.tolist(), grouped.distinct.tolist()) == ([24, 24], [6, 6])
    assert leaked.accuracy > grouped.accuracy + 0.2
    assert model.fit(images, labels).sharpness_ > 2 * model.fit(images, labels, groups).sharpness_


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=15))
def test_merge_groups_matches_transitive_closure(keys):
    first, second = (torch.tensor([column.index(key) for key in column]) for column in zip(*keys, strict=True))
    is_linked = ((first[:, None] == first) | (second[:, None] == second)).double()
    expected = (is_linked.matrix_power(16) > 0).int().argmax(1)
    assert merge_groups(first, second).tolist() == expected.tolist()


def test_frames_of_a_fixed_camera_stay_distinct(crops):
    frames = np.array(crops[0]) + np.random.default_rng(0).normal(0, 2, (20, 96, 96))
    assert group_images([*frames[:3], frames[0]]) == [0, 0, 0, 0]
    assert group_images([*frames, frames[0]]) == [*range(20), 0]


@pytest.mark.parametrize("rare_groups", [np.full(6, 1), np.arange(1, 7)])
def test_class_within_one_group_is_still_calibrated(rare_groups, classifier):
    wholes = [photograph(name, 400).numpy() for name in ("brick.png", "grass.png")]
    tiles = [
        [whole[top : top + 48, left : left + 48] for top in range(0, 350, 50) for left in range(0, 350, 50)]
        for whole in wholes
    ]
    groups = list(torch.tensor(np.r_[np.zeros(40, int), rare_groups]))
    model = clone(classifier).fit(tiles[0][:40] + tiles[1][:6], [0] * 40 + [1] * 6, groups)
    assert model.predict(tiles[0][40:] + tiles[1][40:]).tolist() == [0] * 9 + [1] * 9


def test_rare_class_is_spread_over_folds_of_mixed_groups():
    labels, groups = torch.tensor([0] * 8 + [1] * 8 + [2] * 2), torch.tensor([*range(8)] * 2 + [0, 3])
    folds = assign_folds(labels, torch.arange(18), groups, 2)
    assert torch.equal(folds, folds[groups])
    assert [labels[folds == fold].bincount().tolist() for fold in range(2)] == [[4, 4, 1]] * 2
