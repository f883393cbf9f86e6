"""The library inside other programs: tracing, PyTorch's modes, and threads."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from sklearn.base import clone
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

from benchmarks.synthetic import blotches, stripes
from deepvis import (
    BagOfWordsClassifier,
    DeepBeliefClassifier,
    RBMEncoder,
    SpreadClassifier,
    Topographic,
    dense_sift,
    load,
)
from deepvis.pooling.learned import LearnedPooling, pyramid_boxes
from deepvis.pooling.partitions import Rectangles, VectorialPooling, all_rectangles
from deepvis.pooling.soft_pyramid import SoftPyramid
from deepvis.toolbox.parallel import parallel_map
from deepvis.toolbox.patches import Whitener


@contextmanager
def use_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


MODES = {
    "float64": use_float64,
    "inference": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu"),
    "default device": lambda: torch.device("meta"),
}
SHORT = {"pretrain_epochs": 1, "epochs": 2, "noise": 0.1, "random_state": 0}
ESTIMATORS = {
    "encoder": RBMEncoder(9, Topographic(shape=(3, 3)), epochs=2, random_state=0),
    "belief": DeepBeliefClassifier((8, 8), top_down_epochs=1, **SHORT),
    "spread": SpreadClassifier((8, 8), spread_epochs=1, **SHORT),
    "images": BagOfWordsClassifier(n_words=4, colour=False, random_state=0),
}


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.fixture(scope="module", params=ESTIMATORS)
def fitted(request):
    X, y = stripes(6, 24, 24) if request.param == "images" else blotches(200, 36)
    return clone(ESTIMATORS[request.param]).fit(X, y), X, y


def compute_outputs(model, X):
    return [getattr(model, name)(X) for name in ("transform", "predict_proba", "score_samples") if hasattr(model, name)]


@pytest.mark.parametrize("mode", MODES)
def test_estimator_ignores_the_callers_mode(mode, fitted, tmp_path):
    model, X, y = fitted
    with MODES[mode]():
        model.save(tmp_path / "model")
        loaded, refitted = compute_outputs(load(tmp_path / "model"), X), compute_outputs(clone(model).fit(X, y), X)
    assert_close(loaded, compute_outputs(model, X), rtol=0, atol=0)
    assert_close(
        refitted, loaded, rtol=0, atol=0.02 if mode == "float64" else 0
    )  # a few intermediates round differently


def call_in(context):
    def call(function, x):
        with context():
            function(x)

    return call


def call_with_fake_tensors(function, x):
    with FakeTensorMode() as mode:
        function(mode.from_tensor(x))


FIRST_CALLS = {
    "export": lambda function, x: torch.export.export(Function(function), (x,)),
    "fake tensors": call_with_fake_tensors,
    "torch.func": lambda function, x: torch.func.vjp(function, x),
    **{name: call_in(MODES[name]) for name in ("float64", "inference", "autocast")},
}


@pytest.mark.parametrize("name", FIRST_CALLS)
def test_first_call_does_not_poison_the_caches(name, generator):
    size = 41 + list(FIRST_CALLS).index(name)  # cache keys that no other test has filled
    targets = Topographic(mean=0.123, shape=(1, size), width=1.23)
    for function, x in (
        (dense_sift, torch.rand(size, 37, generator=generator)),
        (targets, torch.rand(size, size, generator=generator)),
    ):
        FIRST_CALLS[name](function, x)
        actual = function(x)
        assert (type(actual), actual.dtype, bool(actual.isfinite().all())) == (torch.Tensor, torch.float32, True)
        (function(x.requires_grad_()) * x.mean()).sum().backward()  # fails if a cached tensor is an inference tensor
        assert x.grad.isfinite().all()


def test_exported_classifier_matches_and_predict_still_works(classifier, picture):
    image = torch.tensor(picture[:53, :59]).float()
    exported = torch.export.export(nn.Sequential(classifier.bag_, classifier.svm_), (image[None],)).module()
    np.testing.assert_allclose(exported(image[None]), classifier.decision_function([image]), atol=0.02)


@pytest.mark.release
def test_onnx_export_matches_and_predict_still_works(textures, picture):
    model, image = clone(ESTIMATORS["images"]).fit(*textures), torch.tensor(picture[:55, :61]).float()
    program = torch.onnx.export(nn.Sequential(model.bag_, model.svm_).eval(), (image[None],), verbose=False)
    np.testing.assert_allclose(program(image[None])[0], model.decision_function([image]), atol=0.02)


@pytest.mark.parametrize("backward_under_autocast", [False, True])
@pytest.mark.parametrize(
    "make_pooling",
    [
        lambda: LearnedPooling(pyramid_boxes(), 5, 1.0),
        SoftPyramid,
        VectorialPooling,
        lambda: Rectangles(all_rectangles()),
    ],
)
def test_pooling_gradients_under_autocast_match_float32(make_pooling, backward_under_autocast, generator):
    pooling, codes = make_pooling(), torch.rand(2, 8, 8, 5, generator=generator, requires_grad=True)
    (expected,) = torch.autograd.grad(pooling(codes).square().sum(), codes)
    with torch.autocast("cpu"):
        loss = pooling(codes).float().square().sum()
    with torch.autocast("cpu", enabled=backward_under_autocast):
        loss.backward()
    assert (codes.grad - expected).norm() < 0.05 * expected.norm()


def test_whitener_gradient_matches_finite_differences(generator):
    patches = torch.rand(100, 2, 3, 3, generator=generator, dtype=torch.float64)
    assert torch.autograd.gradcheck(Whitener(patches, 5), patches[:2].clone().requires_grad_())


def test_signature_gradient_is_finite_for_empty_orientation_bins(textures):
    model, image = clone(ESTIMATORS["images"]).fit(*textures), torch.ones(1, 40, 40).tril().requires_grad_()
    model.svm_(model.bag_(image))[0, 0].backward()
    assert 0 < image.grad.abs().max() < torch.inf


def test_overlapping_calls_leave_every_thread_its_thread_count(classifier, textures):
    def predict_and_count(_):
        barrier.wait()
        return classifier.predict(textures[0]).tolist(), torch.get_num_threads()

    previous_count, barrier, expected = torch.get_num_threads(), threading.Barrier(4), classifier.predict(textures[0])
    torch.set_num_threads(5)
    try:
        for _ in range(3):  # each round has new threads
            with ThreadPoolExecutor(4) as pool:
                assert list(pool.map(predict_and_count, range(4))) == [(expected.tolist(), 5)] * 4
        assert set(parallel_map(lambda _: torch.get_num_threads(), range(20))) == {1}
        assert list(parallel_map(lambda count: sum(parallel_map(abs, range(count))), [4] * 20)) == [6] * 20
    finally:
        torch.set_num_threads(previous_count)


@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe only on Linux")
def test_forked_process_gets_its_own_workers():
    program = """if True:
        import os, torch
        from deepvis.toolbox.parallel import parallel_map
        torch.set_num_threads(2)
        list(parallel_map(abs, range(9)))
        if os.fork():
            os.wait()
        else:
            print(sum(parallel_map(abs, range(9))))
    """
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120).stdout == "36\n"
