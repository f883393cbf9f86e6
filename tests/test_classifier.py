import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import PredefinedSplit, cross_val_score

from deepvis import BagOfWordsClassifier, PartialResultError, SkippedImagesWarning, read_folder
from deepvis.coding.bag_of_words import Extractor
from deepvis.toolbox.profiles import photograph_crops
from deepvis.toolbox.streaming import encode_images


def test_it_generalises_to_unseen_parts_of_three_textures(classifier):
    task = photograph_crops()
    keep = np.isin(task.labels, ["brick", "grass", "gravel"])
    halves = PredefinedSplit(np.isin(np.flatnonzero(keep), task.splits[0][0]))
    assert cross_val_score(classifier, torch.stack(task.images)[keep], task.labels[keep], cv=halves).min() > 0.9


def test_files_give_the_same_model_as_arrays(classifier, textures, folder):
    paths, labels, _ = read_folder(folder)
    from_files = clone(classifier).fit(pd.Series(map(str, paths), index=range(50, 74)), pd.Series(labels))
    np.testing.assert_array_equal(from_files.decision_function(paths), classifier.decision_function(textures[0]))


def test_an_image_alone_in_a_batch_and_after_pickling(classifier, textures):
    together = classifier.decision_function(textures[0])
    alone = pickle.loads(pickle.dumps(classifier)).decision_function(np.stack(textures[0][2:3]))
    np.testing.assert_allclose(alone, together[2:3], atol=1e-3)


@pytest.mark.parametrize("names", [(3, 70, -1), (True, False, False), ("=a", "é", "1")])
def test_labels_come_back_as_given_even_with_a_class_of_one(names, classifier, textures):
    images, labels = textures[0][:17], np.repeat(names, [8, 8, 1])
    model = clone(classifier).fit(images, labels)
    assert model.predict(images).dtype == labels.dtype
    np.testing.assert_array_equal(model.predict(images), labels)
    assert model.decision_function(images).shape == ((17,) if len(set(names)) == 2 else (17, 3))


@pytest.mark.parametrize("shape", [(50, 50), (5, 5), (1, 1), (3000, 20), (20, 3000)])
def test_odd_images_get_a_finite_signature(shape, classifier):
    signatures = classifier.bag_.encode([np.full(shape, 9), np.random.default_rng(0).random(shape)]).rows
    assert signatures.shape == (2, 21 * 32)
    assert signatures.isfinite().all()


def test_training_survives_nothing_but_flat_images(classifier):
    model = clone(classifier).fit([np.zeros((30, 30)), np.ones((30, 30))], [0, 1])
    assert np.isfinite(model.decision_function([np.eye(30)])).all()


@pytest.mark.parametrize(
    ("images", "labels", "cause"),
    [
        ([np.eye(20)] * 2, ["a", "a"], "two classes"),
        ([np.eye(20)] * 2, [0, 1, 2], "2 images but 3 labels"),
        ([np.eye(20)] * 2, [0.5, 1.5], "continuous"),
        ([np.eye(20)] * 2, [0, np.nan], "NaN"),
        (np.zeros((2, 400)), [0, 1], "flat rows"),
        ([], [], "no images"),
        (np.zeros((2, 400, 3)), [0, 1], "list of images"),
        (torch.zeros(3, 40, 40), [0, 1, 2], "list of images"),
        ([np.eye(20), "phone.heic"], [0, 1], r"(?s)two classes.*phone\.heic"),
        ("photos", [0], "list of images"),
        (["nowhere.jpg", "never.jpg"], [0, 1], r"No image could be read.*\.jpg"),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
def test_bad_input_names_its_cause(images, labels, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        BagOfWordsClassifier().fit(images, labels)


def test_unknown_preset_and_unfitted_model(textures):
    with pytest.raises(ValueError, match="Choose from: fast"):
        BagOfWordsClassifier("quick").fit(*textures)
    with pytest.raises(NotFittedError):
        BagOfWordsClassifier().predict(textures[0])


def test_a_bad_image_costs_only_itself(classifier, textures):
    images, labels = ["gone.jpg", *textures[0]], ["lost", *textures[1]]
    with pytest.warns(SkippedImagesWarning, match="gone.jpg"):
        model = clone(classifier).fit(images, labels)
    assert list(model.skipped_) == [0]
    assert "lost" not in model.classes_
    with pytest.raises(PartialResultError, match=r"gone\.jpg") as caught:
        model.predict(images)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (list(error.failures), error.partial.tolist()) == ([0], textures[1].tolist())


def test_descriptors_do_not_pile_up(picture):
    alive, most = weakref.WeakValueDictionary(), []

    def model(greys):
        grids = Extractor()(greys)
        alive[id(grids)] = grids
        most.append(len(alive))
        return grids[:, 0, 0]  # a view, which keeps its whole batch alive

    assert encode_images(model, [picture[:32]] * 4000, 300).rows.shape == (4000, 128)
    assert max(most) <= 16 * torch.get_num_threads() + 24  # of more than 1,300 batches
