"""The files that people really have, and the accidents that befall them, through the command."""

import errno
import json
import math
import os
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from commands import SMALL, deepvis, table
from PIL import Image
from test_images import png_header

from deepvis import BagOfWordsClassifier, load
from deepvis.experiments.catalogue import EXPERIMENTS
from deepvis.toolbox import saving


def test_one_picture_in_every_form_gets_one_answer(model, textures, tmp_path):
    grey, forms = textures[0][0], tmp_path / "forms"
    forms.mkdir()
    best = {"jpg": {"quality": 100}, "webp": {"lossless": True}}
    for name in ("L.png", "RGB.bmp", "RGBA.png", "P.png", "CMYK.tif", "F.tif", "RGB.webp", "CMYK.jpg", "L.JPG"):
        Image.fromarray(grey).convert(name.split(".")[0]).save(forms / name, **best.get(name.split(".")[1].lower(), {}))
    cv2.imwrite(str(forms / "twelve bits.png"), np.dstack([grey.astype(np.uint16) * 16] * 3))
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(np.rot90(grey)).save(forms / "turned.png", exif=exif)
    rows, expected = table(deepvis("predict", model, forms)), load(model).decision_function([grey]).max()
    assert [row["label"] for row in rows] == ["brick"] * 11
    for row in rows:
        assert float(row["score"]) == pytest.approx(expected, abs=0.05 if row["path"].lower().endswith("jpg") else 0.01)


def test_a_phone_photograph_is_turned_upright(model, picture, tmp_path):
    large, exif = Image.fromarray(picture).resize((6000, 8000), Image.Resampling.BILINEAR), Image.Exif()
    exif[0x0112] = 6
    large.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "phone.jpg", exif=exif, quality=95)
    (row,) = table(deepvis("predict", model, tmp_path / "phone.jpg"))
    assert float(row["score"]) == pytest.approx(load(model).decision_function([large]).max(), abs=0.02)


def test_odd_images_are_learned_from_and_get_a_finite_score(folder, picture, tmp_path):
    (folder / "odd").mkdir()
    for name, pixels in {"flat": 0 * picture, "tiny": picture[:3, :2], "strip": np.resize(picture, (20, 3000))}.items():
        Image.fromarray(pixels).save(folder / "odd" / f"{name}.png")
    assert deepvis("fit", folder, "-o", tmp_path / "model", *SMALL).exit_code == 0
    rows = table(deepvis("predict", tmp_path / "model", folder / "odd"))
    assert [math.isfinite(float(row["score"])) for row in rows] == [True] * 3


def test_each_refusal_names_its_file_and_its_cause(model, folder, picture):
    frame, bad = Image.fromarray(picture), folder / "brick"
    frame.save(bad / "stack.tif", save_all=True, append_images=[frame])
    frame.save(bad / "cut.jpg")
    os.truncate(bad / "cut.jpg", 2000)
    Image.fromarray(np.full((20, 20), np.nan, np.float32)).save(bad / "nan.tif")
    (bad / "huge.png").write_bytes(png_header(20_000))
    (bad / "phone.heic").write_bytes(b"\0\0\0\x18ftypheic" + bytes(99))
    result = deepvis("predict", model, bad)
    assert (result.exit_code, len(table(result))) == (3, 8)
    causes = {"cut": "truncated", "huge": "limit", "nan": "NaN", "phone": "HEIC", "stack": "several frames"}
    for line, (name, cause) in zip(result.stderr.splitlines(), causes.items(), strict=True):
        assert f"{name}." in line
        assert cause in line


def test_clutter_and_nesting_leave_the_model_as_it_was(folder, tmp_path):
    deepvis("fit", folder, "-o", tmp_path / "clean", *SMALL)
    for name in (".DS_Store", "brick/Thumbs.db", "brick/.ipynb_checkpoints/00.png", "__MACOSX/grass/1.png", "a.txt"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    (folder / "brick" / "été 2019").mkdir()
    (folder / "brick" / "07.png").rename(folder / "brick" / "été 2019" / "07.PNG")
    assert deepvis("fit", folder, "-o", tmp_path / "cluttered", *SMALL).exit_code == 0
    assert (tmp_path / "cluttered").read_bytes() == (tmp_path / "clean").read_bytes()


def test_numbered_classes_with_gaps_and_a_class_of_one(folder, picture, tmp_path):
    (folder / "brick").rename(folder / "007")
    (folder / "40").mkdir()
    Image.fromarray(picture).save(folder / "40" / "only.png")
    deepvis("fit", folder, "-o", tmp_path / "model", *SMALL)
    rows = table(deepvis("predict", tmp_path / "model", folder / "007", folder / "40"))
    assert [row["label"] for row in rows] == ["007"] * 8 + ["40"]


@pytest.mark.parametrize(
    ("failure", "status", "message"),
    [(OSError(errno.ENOSPC, "No space left on device"), 1, "No space left"), (KeyboardInterrupt(), 130, "")],
)
def test_a_failed_save_leaves_the_earlier_model(failure, status, message, model, folder, monkeypatch):
    def fail(_):
        raise failure

    before = model.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    result = deepvis("fit", folder, "-o", model, "--preset", "fast", "--words", 8)
    assert (result.exit_code, model.read_bytes()) == (status, before)
    assert message in result.stderr


def test_an_interrupted_experiment_resumes_to_the_same_scores(tmp_path, monkeypatch):
    experiment, calls = EXPERIMENTS["sampling-step"], []

    def run(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return experiment.run(*arguments)

    def reproduce(out):
        return deepvis("reproduce", "sampling-step", "--profile", "quick", "--out", tmp_path / out).exit_code

    shorter = replace(experiment, run=run, trials=lambda profile: experiment.trials(profile)[:2])
    monkeypatch.setitem(EXPERIMENTS, "sampling-step", shorter)
    assert [reproduce("broken"), reproduce("broken"), reproduce("whole"), len(calls)] == [130, 0, 0, 5]
    broken, whole = (json.loads((tmp_path / out / "sampling-step.json").read_text()) for out in ("broken", "whole"))
    assert [trial["scores"] for trial in broken["trials"]] == [trial["scores"] for trial in whole["trials"]]


def test_damaged_foreign_and_newer_models_are_named(model, folder, tmp_path):
    (tmp_path / "cut").write_bytes(model.read_bytes()[:-5])
    torch.save({"weight": torch.zeros(2)}, tmp_path / "foreign")
    saving.write_model(tmp_path / "newer", saving.read_model(model)._replace(format_version=99))
    for name, cause in {"cut": "cut short", "foreign": "not a deepvis model", "newer": "Upgrade deepvis"}.items():
        result = deepvis("predict", tmp_path / name, folder)
        assert (result.exit_code, cause in result.stderr) == (1, True)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems may promise memory that they do not have")
def test_too_many_images_for_the_memory_are_refused_before_any_is_read():
    with pytest.raises(MemoryError, match="preset 'fast'"):
        BagOfWordsClassifier("best", device="cpu").fit(["never opened.jpg"] * 2_000_000, np.arange(2_000_000) % 2)
