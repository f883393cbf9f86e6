"""The meta device has shapes but no values, so any step that strays to the CPU or reads a value fails on it."""

import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.base import clone

from deepvis import RBM, RBMEncoder, Selective, Sparse, SparseSelective, Topographic
from deepvis.coding.aggregation import FisherCoder, VLADCoder
from deepvis.coding.bag_of_words import BagOfWords, Extractor, KMeansCoder
from deepvis.coding.baselines import LLCCoder
from deepvis.coding.classification import LinearSVM
from deepvis.coding.dictionaries import RBMDictionary, SpheredInputs
from deepvis.estimators.presets import PRESETS
from deepvis.pooling import training
from deepvis.pooling.convolutional import ConvolutionalRBM
from deepvis.pooling.end_to_end import Features
from deepvis.pooling.learned import LearnedPooling, pyramid_boxes
from deepvis.pooling.partitions import Rectangles, VectorialPooling, all_rectangles
from deepvis.pooling.soft_pyramid import SoftBag, SoftPyramid
from deepvis.shallow.rbm import ContrastiveDivergence
from deepvis.toolbox.streaming import map_images


@pytest.mark.parametrize("visible", ["binary", "gaussian"])
@pytest.mark.parametrize("chains", [0, 5])
def test_a_training_step_stays_on_its_device(visible, chains):
    rbm, x = RBM(6, 4, visible).to("meta"), torch.empty(10, 6, device="meta")
    ContrastiveDivergence(rbm, SparseSelective(), chains=chains, steps=2, momentum=0.9, decay=0.1).step(x, 0.1)
    rbm.loss(x, SparseSelective()).backward()
    assert rbm.weight.grad.is_meta


@pytest.mark.parametrize("targets", [Sparse(), Selective(), Topographic(shape=(2, 2))])
@pytest.mark.parametrize("make", [lambda: RBM(16, 4), lambda: ConvolutionalRBM(4, 1, 1, 3)])
def test_targets_stay_on_their_device(make, targets):
    ContrastiveDivergence(rbm := make().to("meta"), targets).step(torch.empty(10, 16, device="meta"), 0.1)
    assert rbm.weight.is_meta


class StepTakenError(Exception):
    pass


@pytest.mark.parametrize("loss", [lambda width: training.HeldOutLoss(), lambda width: training.JointSoftmax(width, 2)])
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: LearnedPooling(pyramid_boxes(), 3), (8, 8, 3)),
        (SoftPyramid, (8, 8, 3)),
        (VectorialPooling, (8, 8, 3)),
        (lambda: Rectangles(all_rectangles()), (8, 8, 3)),
        (lambda: Features(SoftBag(BagOfWords(Extractor(), RBMDictionary(SpheredInputs(128), 3))), True), (40, 40)),
    ],
)
def test_a_step_on_whole_images_reads_no_value(make, shape, loss, monkeypatch):
    def one_step(model, step, *_, **__):
        step(None, 1.0)
        raise StepTakenError

    monkeypatch.setattr(training, "train", one_step)
    model, inputs = make().to("meta"), list(torch.rand(4, *shape))
    width = model(inputs[0][None].to("meta")).numel()
    rates = {each: 0.1 for name, each in model.named_parameters() if "visible_bias" not in name}
    with pytest.raises(StepTakenError):
        training.train_on_images(model, inputs, torch.arange(4) % 2, loss(width), [torch.arange(4)], rates)


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize("preset", PRESETS.values(), ids=PRESETS)
def test_every_preset_stays_on_its_device(preset, soft):
    many = replace(preset, soft=soft).join(channel.build() for channel in preset.channels).to("meta")
    signatures = many(torch.empty(2, *[3] * many.colour, 64, 80, device="meta"))
    assert (signatures.shape, signatures.is_meta) == ((2, many.width), True)


CODERS = [
    lambda: KMeansCoder(512, 8),
    lambda: LLCCoder(512, 8),
    lambda: RBMDictionary(SpheredInputs(512), 8),
    lambda: VLADCoder(SpheredInputs(512, 4), 2),
    lambda: FisherCoder(SpheredInputs(512, 2), 2),
]


@pytest.mark.parametrize("pooling", ["max", "average"])
@pytest.mark.parametrize("coder", CODERS)
def test_the_image_pipeline_stays_on_its_device(coder, pooling):
    model = torch.nn.Sequential(BagOfWords(Extractor(macro=2), coder(), pooling), LinearSVM(21 * 8, 3)).to("meta")
    margins = model(torch.empty(2, 30, 70, device="meta"))
    assert (margins.shape, margins.is_meta) == ((2, 3), True)


@pytest.mark.skipif(not torch.accelerator.is_available(), reason="no accelerator")
def test_the_accelerator_agrees_with_the_cpu(classifier, textures, small_digits):
    encoder = RBMEncoder(16, SparseSelective(), epochs=5)
    for model, X, y, method in ((encoder, *small_digits, "transform"), (classifier, *textures, "decision_function")):
        answer = getattr(fitted := clone(model).fit(X, y), method)
        on_accelerator = answer(X)
        fitted.set_params(device="cpu")
        np.testing.assert_allclose(answer(X), on_accelerator, atol=0.03)


def test_only_the_calling_thread_drives_an_accelerator():
    threads = map_images(lambda greys: [threading.get_ident()] * len(greys), [np.eye(9)] * 40, 300, "meta")
    assert set(threads) == {threading.get_ident()}
