"""Invalid parameters and labels raise an error that names them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch

from deepvis import (
    RBM,
    BagOfWordsClassifier,
    DeepBeliefClassifier,
    Explicit,
    RBMEncoder,
    SparseSelective,
    SpreadClassifier,
    Temporal,
    assess,
)
from deepvis.regularize.targets import Target

IMAGES, TABLE, LABELS = list(np.random.default_rng(0).random((4, 24, 24))), np.eye(4), ["a", "b"] * 2


def fit(estimator, labels=LABELS):
    return estimator.fit(IMAGES if isinstance(estimator, BagOfWordsClassifier) else TABLE, labels)


@dataclass
class Custom(Target):
    function: object = None

    def __call__(self, z, context=None):
        return self.function(z)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda z: z * torch.nan, "finite"),
        (lambda z: z + torch.inf, "finite"),
        (lambda z: z.mean(0), "shape"),
        (lambda z: z[:, :1], "shape"),
        (lambda z: z.numpy(), "ndarray"),
        (lambda z: None, "NoneType"),
    ],
)
def test_invalid_targets_name_the_regularizer(function, cause):
    regularizer = Custom(function=function)
    for call in (
        lambda: fit(RBMEncoder(3, regularizer)),
        lambda: RBMEncoder(3, regularizer).partial_fit(TABLE),
        lambda: fit(DeepBeliefClassifier(regularizer=regularizer)),
        lambda: fit(BagOfWordsClassifier("fast", n_words=4, regularizer=regularizer)),
        lambda: RBM(4, 3).loss(torch.eye(4), regularizer),
    ):
        with pytest.raises(ValueError, match=f"regularizer Custom .*{cause}"):
            call()


@pytest.mark.parametrize("kind", [RBMEncoder, DeepBeliefClassifier, BagOfWordsClassifier])
@pytest.mark.parametrize("regularizer", ["sparse", 0.05, SparseSelective, torch.sigmoid])
def test_invalid_regularizer_is_named(kind, regularizer):
    with pytest.raises(ValueError, match="regularizer must be None"):
        fit(kind(regularizer=regularizer))


@pytest.mark.parametrize(
    ("kind", "keyword"), [(RBMEncoder, "auto"), (BagOfWordsClassifier, "auto"), (DeepBeliefClassifier, "preset")]
)
def test_another_estimators_keyword_is_named(kind, keyword):
    with pytest.raises(ValueError, match=f"regularizer must be .*got '{keyword}'"):
        fit(kind(regularizer=keyword))


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (kind, name)
        for kind in (RBMEncoder, DeepBeliefClassifier, SpreadClassifier, BagOfWordsClassifier)
        for name, default in kind().get_params().items()
        if isinstance(default, bool)
    ],
)
def test_string_for_a_boolean_is_named(kind, name):
    with pytest.raises(ValueError, match=f"{name} must be True or False, got 'False'"):
        fit(kind(**{name: "False"}))


def test_string_for_a_regularizers_boolean_is_named():
    with pytest.raises(ValueError, match=r"regularizer\.look_ahead"):
        fit(RBMEncoder(3, Temporal(look_ahead="no")))


@pytest.mark.parametrize(
    "labels",
    [
        ["a", "b", np.nan, "b"],
        ("a", "b", None, "b"),
        [0, 1, np.nan, 1],
        pd.Series(["a", "b", None, "b"]),
        pd.Series(["a", "b", pd.NA, "b"], dtype="string"),
        pd.Categorical(["a", "b", None, "b"]),
        np.array(["a", "b", np.nan, "b"], np.dtypes.StringDType(na_object=np.nan)),
    ],
)
def test_missing_label_is_refused(labels):
    for estimator in (BagOfWordsClassifier(), DeepBeliefClassifier(), SpreadClassifier(), RBMEncoder(4, Explicit())):
        with pytest.raises(ValueError, match="y contains NaN or None, at index 2"):
            fit(estimator, labels)


@pytest.mark.parametrize(("groups", "cause"), [([1, 2, 3], "shape"), (["a", "b", np.nan, "b"], "NaN")])
def test_invalid_groups_are_named(groups, cause):
    with pytest.raises(ValueError, match=f"groups .*{cause}"):
        BagOfWordsClassifier().fit(IMAGES, LABELS, groups)
    with pytest.raises(ValueError, match=f"groups .*{cause}"):
        assess(BagOfWordsClassifier(), IMAGES, LABELS, cv=2, groups=groups)


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_array_of_three_planes_is_ambiguous(convert, classifier):
    planes = convert(np.stack(IMAGES[:3]))
    for method in (classifier.predict, classifier.predict_proba, classifier.transform):
        with pytest.raises(TypeError, match=r"shape \(3, 24, 24\)"):
            method(planes)
    assert (len(classifier.predict([planes])), len(classifier.predict(list(planes)))) == (1, 3)
