import errno
import json
import os
import pickle
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from torch.testing import assert_close

from deepvis import RBM, RBMEncoder, SparseSelective, Topographic, load
from deepvis.regularize.penalties import LeePenalty, NairHintonPenalty
from deepvis.regularize.targets import Target
from deepvis.toolbox.saving import ModelFileError, SavedModel, read_model, write_model

FIXTURES = Path(__file__).parent / "models"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_rbm(dtype, path, generator):
    (rbm := RBM(5, 3, "gaussian", generator).to(dtype)).save(path)
    assert load(path).visible == "gaussian"
    assert_close(load(path).state_dict(), rbm.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("shift", [0, -3])
def test_encoder(shift, small_digits, path):
    X = pd.DataFrame(small_digits[0] + shift).add_prefix("é")
    model = RBMEncoder(np.int64(8), SparseSelective(np.float32(0.25)), epochs=2, random_state=0).fit(X)
    model.save(path)
    again = load(path)
    assert (again.get_params(), again.history_) == (model.get_params(), model.history_)
    for method in ("transform", "score_samples", "gibbs"):
        np.testing.assert_array_equal(getattr(again, method)(X), getattr(model, method)(X))
    with pytest.raises(ValueError, match="feature names"):
        again.transform(X[X.columns[::-1]])


@pytest.mark.parametrize("labels", [np.array([7, 9], np.uint8), np.array(["é", "b"], object), np.array([True, False])])
def test_classifier(labels, classifier, textures, path, monkeypatch):
    model = clone(classifier).set_params(step=6).fit(textures[0][7:9], labels)
    model.save(path)
    monkeypatch.setattr("deepvis.estimators.image_classifier.PRESETS", {})  # the file must stand alone
    again = load(path)
    assert (again.get_params(), again.recipe_) == (model.get_params(), model.recipe_)
    np.testing.assert_array_equal(again.classes_, model.classes_, strict=True)
    np.testing.assert_array_equal(again.decision_function(textures[0]), model.decision_function(textures[0]))


def test_a_users_regularizer_is_recorded_and_not_needed(small_digits, path):
    class Halved(Target):
        def __call__(self, z, context=None):
            return z / 2

    X = small_digits[0]
    (model := RBMEncoder(8, Halved(strength=0.3), epochs=1).fit(X)).save(path)
    load(path).save(path)
    again = load(path)
    np.testing.assert_array_equal(again.transform(X), model.transform(X))
    assert again.regularizer.settings["strength"] == 0.3
    with pytest.raises(ValueError, match="code of Halved"):
        again.fit(X)


def test_a_model_fitted_for_a_gpu_opens_on_the_cpu(classifier, textures, path):
    pickle.loads(pickle.dumps(classifier)).set_params(device="cuda:3").save(path)
    np.testing.assert_array_equal(load(path).predict(textures[0]), classifier.predict(textures[0]))


def test_files_of_format_1_still_open(monkeypatch):
    """These files were written by release 0.1.0. Never regenerate them: add new ones for a new format."""
    monkeypatch.setenv("DEEPVIS_PRECISION", "float32")
    expected = json.loads((FIXTURES / "expected-1.json").read_text())
    image = np.sin(np.arange(1600.0) ** 1.5).reshape(40, 40)
    results = {
        "rbm": load(FIXTURES / "rbm-1.safetensors")(torch.tensor(image[:1, :6]).float()).detach(),
        "encoder": load(FIXTURES / "encoder-1.safetensors").transform(image[:1, :6]),
        "classifier": load(FIXTURES / "classifier-1.safetensors").decision_function([image]),
    }
    expected |= json.loads((FIXTURES / "expected-deep-1.json").read_text())
    results |= {
        name: load(FIXTURES / f"{name}-1.safetensors").predict_proba(image[:1, :6]) for name in ("belief", "spread")
    }
    for name, result in results.items():
        np.testing.assert_allclose(result, expected[name], atol=1e-3)


def test_a_classifier_of_format_1_gains_explanations_and_can_be_saved_again(path):
    image = np.sin(np.arange(1600.0) ** 1.5).reshape(40, 40)
    (old := load(FIXTURES / "classifier-1.safetensors")).save(path)
    np.testing.assert_array_equal(load(path).decision_function([image]), old.decision_function([image]))
    why = old.explain(image)
    assert why.heat.sum() + why.rest == pytest.approx(next(old.classify([image])).score, abs=1e-3)
    with pytest.raises(ValueError, match="Fit it again"):
        load(path).predict_proba([image])


def test_files_of_format_2_still_open(monkeypatch):
    """This file has every kind of channel. Never regenerate it."""
    monkeypatch.setenv("DEEPVIS_PRECISION", "float32")
    image = np.sin(np.arange(4800.0) ** 1.5).reshape(40, 40, 3) + 1
    probabilities = load(FIXTURES / "classifier-2.safetensors").predict_proba([image])
    np.testing.assert_allclose(probabilities, json.loads((FIXTURES / "expected-2.json").read_text()), atol=2e-3)


def header(**fields):
    return safetensors.torch.save({}, {"deepvis": json.dumps({"format": 1, "kind": "RBM", "settings": {}} | fields)})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a deepvis model"),
        (pickle.dumps([1, 2]), "not a deepvis model"),
        (safetensors.torch.save({"w": torch.zeros(1)}), "not a deepvis model"),
        (header(format=99), "format 99.*Upgrade"),
        (header(kind="Later"), "Later.*Upgrade"),
        (header(), "damaged"),
    ],
)
def test_foreign_files_get_a_clear_message(content, cause, path):
    path.write_bytes(content)
    with pytest.raises(ModelFileError, match=cause):
        load(path)


def test_a_truncated_or_incomplete_file(classifier, path):
    classifier.save(path)
    saved = read_model(path)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(ModelFileError, match="cut short"):
        load(path)
    del saved.tensors["svm.bias"]
    write_model(path, saved)
    with pytest.raises(ModelFileError, match="damaged"):
        load(path)


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_failed_save_leaves_the_earlier_file(failure, path, monkeypatch):
    def fail(_):
        raise failure

    RBM(2, 2).save(path)
    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        RBM(3, 3).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_saving_keeps_a_private_file_private_and_refuses_an_unfitted_model(path):
    path.touch(0o600)
    RBM(2, 2).save(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with pytest.raises(NotFittedError):
        RBMEncoder().save(path)


@pytest.mark.parametrize("regularizer", [Topographic(shape=(2, 4)), LeePenalty(), NairHintonPenalty()])
def test_our_other_regularizers_can_refit_after_loading(regularizer, small_digits, path):
    X = small_digits[0]
    (model := RBMEncoder(8, regularizer, epochs=1, random_state=0).fit(X)).save(path)
    assert load(path).regularizer == regularizer
    np.testing.assert_array_equal(load(path).fit(X).components_, model.components_)


@given(
    arrays(np.float32, array_shapes(min_dims=0, max_dims=3, min_side=0)),
    st.dictionaries(st.text(), st.none() | st.integers() | st.text() | st.lists(st.floats(allow_nan=False))),
)
def test_any_tensor_and_settings_come_back_bit_for_bit(tmp_path_factory, values, settings):
    path, tensor = tmp_path_factory.mktemp("property") / "model", torch.from_numpy(values.T)
    write_model(path, SavedModel("Any", settings, {"values": tensor}))
    found = read_model(path)
    assert (found.kind, found.settings, found.tensors["values"].shape) == ("Any", settings, tensor.shape)
    assert found.tensors["values"].numpy().tobytes() == tensor.numpy().tobytes()


@given(st.floats(0, 1, exclude_max=True))
def test_a_file_cut_anywhere_is_refused(tmp_path_factory, share):
    RBM(3, 2).save(path := tmp_path_factory.mktemp("property") / "model")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match="cut short"):
        load(path)
