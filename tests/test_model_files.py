"""Checksums, size limits, what `save` refuses, and files of earlier formats."""

import copy
import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from model_fixtures import compute_outputs
from sklearn.base import clone
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from deepvis import RBM, BagOfWordsClassifier, DeepBeliefClassifier, RBMEncoder, load
from deepvis.coding.bag_of_words import Extractor
from deepvis.coding.hierarchy import SharedRBM
from deepvis.deep.dbn import LabelRBM
from deepvis.deep.top_down import OutputRBM
from deepvis.estimators.presets import PRESETS
from deepvis.pooling.convolutional import ConvolutionalRBM
from deepvis.toolbox.saving import ModelFileError, read_model, write_model

FIXTURES = Path(__file__).parent / "models"


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("format-*/*.safetensors")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_released_file_gives_unchanged_outputs(path, tmp_path, monkeypatch):
    monkeypatch.setenv("DEEPVIS_PRECISION", "float32")
    expected = json.loads(path.with_name("expected.json").read_text())[path.stem]
    load(path).save(tmp_path / "resaved")
    for model in (load(path), load(tmp_path / "resaved")):
        actual = compute_outputs(model)
        assert actual.keys() == expected.keys()
        for method, values in expected.items():
            np.testing.assert_allclose(actual[method], values, rtol=1e-4, atol=2e-3, err_msg=method)


def test_format_1_classifier_keeps_its_class_weight():
    assert load(FIXTURES / "classifier-1.safetensors").class_weight is None


def test_zero_filled_tail_is_refused(model):
    content = model.read_bytes()
    model.write_bytes(content[: len(content) * 6 // 10].ljust(len(content), b"\0"))
    with pytest.raises(ModelFileError, match="checksum"):
        load(model)


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 7))
def test_any_flipped_bit_is_refused(tmp_path_factory, position, bit):
    content = bytearray((FIXTURES / "format-3/encoder-binary.safetensors").read_bytes())
    content[int(position * len(content))] ^= 1 << bit
    (path := tmp_path_factory.mktemp("property") / "model").write_bytes(content)
    with pytest.raises(ModelFileError):
        load(path)


def test_format_3_file_without_checksum_is_refused(tmp_path):
    header = {"format": 3, "kind": "RBM", "settings": {"visible": "binary"}}
    safetensors.torch.save_file(RBM(2, 2).state_dict(), tmp_path / "model", {"deepvis": json.dumps(header)})
    with pytest.raises(ModelFileError, match="checksum"):
        load(tmp_path / "model")


class AllocationLimit(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        result = operation(*arguments, **keywords or {})
        assert not isinstance(result, torch.Tensor) or result.is_meta or result.numel() < 10**6
        return result


@pytest.mark.parametrize(
    ("name", "key_path", "value"),
    [
        ("classifier-fast", "recipe.channels.0.words.n_words", 10**5),
        ("classifier-fast", "recipe.channels.0.words.n_axes", 10**5),
        ("classifier-fast", "recipe.channels.0.gaussians", 10**4),
        ("classifier-fast", "recipe.channels.0.upper", {"n_words": 10**5}),
        ("classifier-fast", "recipe.channels.0.levels", [10**5]),
        ("classifier-fast", "recipe.channels.0.extractor.macro", 100),
        ("classifier-fast", "recipe.channels.0.extractor.zoom", 1000),
        ("classifier-fast", "recipe.rotations", 10**9),
        ("classifier-fast", "classes", list(range(10**4))),
        ("classifier-fast", "label_type", "<U200000000"),
        ("belief", "sizes", [6, 10**5, 10**5, 3]),
        ("belief", "label_type", "<U200000000"),
    ],
)
def test_edited_size_is_refused_before_allocation(name, key_path, value, tmp_path):
    saved = read_model(FIXTURES / f"format-3/{name}.safetensors")
    *parents, key = (int(part) if part.isdigit() else part for part in key_path.split("."))
    container = saved.settings["state"]
    for parent in parents:
        container = container[parent]
    container[key] = value
    write_model(tmp_path / "model", saved)  # with a valid checksum
    with AllocationLimit(), pytest.raises(ModelFileError, match="damaged"):
        load(tmp_path / "model")


@pytest.mark.parametrize(
    "make_rbm",
    [
        lambda: OutputRBM(4, 3),
        lambda: ConvolutionalRBM(4, 1, 2, 3),
        lambda: LabelRBM(4, 2, 3),
        lambda: SharedRBM(RBM(4, 3)),
        lambda: nn.utils.parametrizations.weight_norm(RBM(4, 3)),
    ],
)
def test_rbm_subclass_is_refused(make_rbm, tmp_path):
    with pytest.raises(TypeError, match=type(rbm := make_rbm()).__name__):
        rbm.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_estimator_subclass_is_refused(tmp_path):
    class Doubled(RBMEncoder):
        def transform(self, X):
            return 2 * super().transform(X)

    with pytest.raises(TypeError, match="subclass Doubled"):
        Doubled(2, epochs=1).fit(np.eye(4)).save(tmp_path / "model")


def test_custom_extractor_is_refused(textures, tmp_path, monkeypatch):
    @dataclass(frozen=True)
    class Inverted(Extractor):
        def describe(self, images):
            return super().describe(-images)

    channel = replace(PRESETS["fast"].channels[0], extractor=Inverted())
    monkeypatch.setitem(PRESETS, "custom", replace(PRESETS["fast"], channels=(channel,)))
    with pytest.raises(TypeError, match="Inverted"):
        BagOfWordsClassifier("custom", n_words=4).fit(*textures).save(tmp_path / "model")


@pytest.mark.parametrize(
    ("name", "value"), [("pooling", "average"), ("extractor", Extractor(step=4)), ("forward", torch.zeros_like)]
)
def test_modified_fitted_part_is_refused(name, value, classifier, model):
    modified, expected = copy.deepcopy(classifier), model.read_bytes()
    setattr(modified.bag_.bags[0], name, value)
    with pytest.raises(TypeError, match=rf"bag_\.bags\.0\.{name}"):
        modified.save(model)
    assert model.read_bytes() == expected


@pytest.mark.parametrize("dtype", [np.dtypes.StringDType(), "U40", object])
def test_string_labels_round_trip(dtype, classifier, textures, tmp_path):
    labels = np.array(["é", "b"] * 2, dtype)
    for estimator, X in (
        (clone(classifier).set_params(n_words=4), textures[0][:4]),
        (DeepBeliefClassifier((3,), pretrain_epochs=1, top_down_epochs=1, epochs=1), np.eye(4)),
    ):
        estimator.fit(X, labels).save(tmp_path / "model")
        np.testing.assert_array_equal(load(tmp_path / "model").predict(X), estimator.predict(X), strict=True)


def test_forward_hook_is_refused(classifier, tmp_path):
    hooked, rbm = copy.deepcopy(classifier), RBM(2, 2)
    for model, module in ((hooked, hooked.svm_), (rbm, rbm)):
        module.register_forward_hook(lambda module, inputs, output: -output)
        with pytest.raises(TypeError, match="hook"):
            model.save(tmp_path / "model")
