"""The default classifier on users' tasks, its options, its probabilities and its explanations."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import rotate
from sklearn.base import clone

from deepvis import BagOfWordsClassifier, load, read_folder
from deepvis.coding.classification import LinearSVM, column_means, gram_matrix
from deepvis.coding.many_bags import turn
from deepvis.coding.trust import cross_validate_scores, deal_folds, fit_calibration
from deepvis.estimators.folds import assign_calibration_folds
from deepvis.toolbox.duplicates import find_identical_rows

RED, GREEN = np.array([0.587, 0.2, 0.2]), np.array([0.2, 0.397, 0.2])  # equally bright


@pytest.fixture(scope="module")
def tinted(textures):
    """The default classifier, trained on the same twelve crops in red and in green."""
    images = [(image[..., None] * tint).astype(np.uint8) for tint in (RED, GREEN) for image in textures[0][::2]]
    return BagOfWordsClassifier(n_words=32, random_state=0).fit(images, ["red"] * 12 + ["green"] * 12)


def test_colour_alone_tells_classes_apart_by_default(tinted, picture):
    unseen = [picture[top : top + 60, :80, None] * tint for tint in (RED, GREEN) for top in (0, 50, 100)]
    assert tinted.predict(unseen).tolist() == ["red"] * 3 + ["green"] * 3
    assert tinted.predict([np.ones((40, 40, 3)) * RED, np.ones((40, 40, 3)) * GREEN]).tolist() == ["red", "green"]


def test_one_colour_picture_in_many_forms(tinted, picture, tmp_path):
    rgb = (picture[:64, :64, None] * RED).astype(np.uint8)
    for mode, suffix in (("RGB", "bmp"), ("RGBA", "png"), ("CMYK", "tif")):
        Image.fromarray(rgb).convert(mode).save(tmp_path / f"picture.{suffix}")
    forms = [rgb / 255, rgb.astype(np.uint16) * 16, torch.tensor(rgb).permute(2, 0, 1), *tmp_path.iterdir()]
    np.testing.assert_allclose(tinted.decision_function(forms), tinted.decision_function([rgb])[0], atol=0.01)


@pytest.mark.parametrize("shape", [(1, 1), (5, 5, 3), (3000, 20, 3), (20, 3000), (70, 45, 4)])
def test_odd_images_are_explained_exactly(shape, tinted):
    for image in (np.zeros(shape), np.random.default_rng(0).normal(size=shape)):
        why = tinted.explain(image, "red")
        assert why.heat.sum() + why.rest == pytest.approx(tinted.decision_function([image])[0], abs=1e-3)
        assert why.picture.shape == (*why.heat.shape, 3)


@pytest.mark.parametrize(
    "settings", [{"preset": "best"}, {"preset": "thesis"}, {"preset": "fast", "rotations": 3, "pyramid": False}]
)
def test_each_kind_of_model_explains_and_saves(settings, textures, tmp_path):
    model = BagOfWordsClassifier(n_words=16, class_weight={7: 2.0}, random_state=0, **settings)
    model.fit(textures[0][::3], [7, 7, 7, 8, 8, 8, 9, 9]).save(tmp_path / "model")
    again, image = load(tmp_path / "model"), textures[0][1]
    assert (again.get_params(), again.recipe_) == (model.get_params(), model.recipe_)
    np.testing.assert_array_equal(again.predict_proba([image]), model.predict_proba([image]))
    why = again.explain(image)
    assert why.label == model.predict([image])[0]
    assert why.heat.sum() + why.rest == pytest.approx(model.decision_function([image]).max(), abs=2e-3)


@pytest.mark.parametrize("rotations", [1, 8])
def test_the_heat_lies_on_the_object(rotations, tinted, picture):
    def scene(top, tint):
        image = picture[top : top + 64, 60:156, None] * np.full(3, 0.32)
        image[8:32, 64:88] = 200 * tint
        return image

    scenes = [scene(top, tint) for tint in (RED, GREEN) for top in range(0, 60, 10)]
    model = clone(tinted).set_params(rotations=rotations).fit(scenes, ["red"] * 6 + ["green"] * 6)
    heat = model.explain(scene(90, RED)).heat - model.explain(scene(90, GREEN), "red").heat
    assert heat[8:32, 64:88].mean() > 4 * abs(heat[:, :40].mean())


def test_rotations_make_quarter_turns_change_nothing(classifier, textures):
    turned = [np.rot90(textures[0][1], count) for count in range(4)]
    assert np.ptp(classifier.decision_function(turned), axis=0).max() > 0.1
    model = clone(classifier).set_params(rotations=4).fit(*textures)
    assert np.ptp(model.decision_function(turned), axis=0).max() < 1e-3


@pytest.mark.parametrize("degrees", [30, 135])
def test_turning_agrees_with_scipy(degrees, picture):
    ours = turn(torch.tensor(picture).float()[None], degrees)[0].numpy()
    expected = rotate(
        np.rot90(picture.astype(float), degrees // 90), degrees % 90, reshape=False, order=1, mode="reflect"
    )
    np.testing.assert_allclose(ours, expected, atol=0.1)


def test_size_pyramid_and_colour_options(tinted, textures, picture):
    model = clone(tinted).set_params(image_size=40, pyramid=False, colour=False).fit(*textures)
    assert model.explain(picture).heat.shape == (32, 40)
    signatures = model.transform([picture[..., None] * RED, picture[..., None] * GREEN])
    assert signatures.shape == (2, 2 * 2 * (32 + 2 * 32 * 64))
    np.testing.assert_allclose(*signatures, atol=0.02)


def test_a_model_of_grey_images_is_not_upset_by_colour(tinted, textures):
    model = clone(tinted).fit(textures[0][::2], textures[1][::2])
    grey = textures[0][1::2]
    faded = [image[..., None] * np.array([1.0, 0.9, 0.7]) for image in grey]
    np.testing.assert_allclose(model.decision_function(faded), model.decision_function(grey), atol=0.02)


def test_class_weights_multiply_the_odds_and_rescue_a_rare_class(classifier):
    random = np.random.default_rng(0)

    def stripes(count, strength):
        return list(random.normal(size=(count, 32, 32)) + strength * np.sin(np.arange(32)))

    images, labels, rare = stripes(60, 0) + stripes(6, 0.2), [0] * 60 + [1] * 6, stripes(60, 0.2)
    plain, balanced, tenfold = (
        clone(classifier).set_params(class_weight=each).fit(images, labels) for each in (None, "balanced", {1: 10})
    )
    odds = [np.exp(2 * model.sharpness_ * model.decision_function(rare)) for model in (plain, balanced, tenfold)]
    np.testing.assert_allclose(odds[1:], [10 * odds[0]] * 2, rtol=1e-3)
    assert balanced.predict(rare).mean() > plain.predict(rare).mean() + 0.2


def test_inference_mode_and_a_column_of_paths(tinted, folder, tmp_path):
    paths, labels, _ = read_folder(folder)
    with torch.inference_mode():
        clone(tinted).fit(pd.DataFrame({"path": paths[::4]}), labels[::4]).save(tmp_path / "model")
        model = load(tmp_path / "model")
        inside = model.explain(torch.ones(3, 30, 30).tril())
    np.testing.assert_array_equal(model.explain(torch.ones(3, 30, 30).tril()).heat, inside.heat)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"class_weight": {"wall": 2}}, "wall"),
        ({"class_weight": {"brick": -1}}, "positive"),
        ({"class_weight": "even"}, "class_weight"),
        ({"rotations": 0}, "rotations"),
        ({"image_size": 10**5}, "image_size"),
    ],
)
def test_bad_options_are_named(settings, cause, textures):
    with pytest.raises(ValueError, match=cause):
        BagOfWordsClassifier(**settings).fit(*textures)


def test_out_of_fold_scores_on_noise_are_no_better_than_chance(generator):
    classes, right = torch.arange(6) % 2, []
    for x in torch.randn(20, 6, 500, generator=generator):
        margins, indices = cross_validate_scores(LinearSVM(500, 2).fit, x, classes, torch.arange(6) % 5)
        right += (margins.argmax(1) == classes[indices]).tolist()
    assert len(right) == 120
    assert np.mean(right) < 0.6


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 1e-2)])
def test_the_gram_matrix_across_blocks(dtype, tolerance, generator):
    x = torch.rand(600, 4500, generator=generator).to(dtype)
    centred = x.double() - x.double().mean(0)
    expected = centred @ centred.T
    assert (gram_matrix(x, column_means(x)) - expected).abs().max() < tolerance * expected.max()


@pytest.mark.parametrize("copies", [1, 3])
def test_probabilities_are_calibrated_even_if_every_image_has_copies(copies, generator):
    classes = torch.arange(2300) % 4
    x = torch.randn(2300, 300, generator=generator) + 2 * torch.eye(4, 300)[classes]
    svm = LinearSVM(300, 4)
    known = x[:300].repeat(copies, 1), classes[:300].repeat(copies)
    folds = assign_calibration_folds(known[1], find_identical_rows(known[0]), None)
    margins, indices = cross_validate_scores(svm.fit, *known, folds)
    sharpness = fit_calibration(margins, known[1][indices], torch.ones(4)).inverse_temperature
    svm.fit(*known)

    confidence, guesses = (sharpness * svm(x[300:])).softmax(1).max(1)
    assert abs(confidence.mean() - (guesses == classes[300:]).float().mean()) < 0.08


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 3)), min_size=1, max_size=40), st.integers(2, 6))
def test_folds_are_even_and_keep_copies_together(pictures, n_folds):
    labels, counts = torch.tensor(pictures).T
    originals = counts.cumsum(0) - counts
    copies = originals.repeat_interleave(counts)
    folds = deal_folds(labels.repeat_interleave(counts), copies, n_folds, torch.Generator().manual_seed(0))
    assert torch.equal(folds, folds[copies])
    for label in labels.unique():
        sizes = folds[originals][labels == label].bincount(minlength=n_folds)
        assert sizes.max() - sizes.min() <= 1
