"""Directory layouts that would give wrong classes, and entries that cannot be read."""

import os
import shutil

import pytest
from commands import SMALL, deepvis

from deepvis import SkippedImagesWarning, load, read_folder


def create_files(root, names):
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("train/cat/1.jpg train/dog/1.jpg test/cat/1.jpg test/dog/1.jpg", "splits.*such as .*train"),
        ("Training/cat/1.jpg Validation/cat/1.jpg samples/1.jpg", "splits.*such as .*Training"),
        ("seg_train/seg_train/sea/1.jpg seg_test/seg_test/sea/1.jpg seg_pred/seg_pred/1.jpg", "splits"),
        ("TrainImages/a/1.jpg TestImages/a/1.jpg", "splits"),
        ("train/a/1.jpg holdout/a/1.jpg", "splits"),
        ("fold1/a/1.jpg fold2/a/1.jpg", "splits"),
        ("train2017/1.jpg val2017/1.jpg", "splits"),
        ("101_ObjectCategories/ant/1.jpg 101_ObjectCategories/bass/1.jpg Annotations/a.mat", "pass .*101_Object"),
        ("data/data/cat/1.jpg data/data/dog/1.jpg", "single class"),
    ],
)
def test_misleading_layout_is_refused(names, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        read_folder(create_files(tmp_path, names))


@pytest.mark.parametrize(
    "names",
    [
        "bus/1.jpg car/1.jpg train/1.jpg",
        "freight_train/1.jpg passenger_train/1.jpg",
        "car/1.jpg test_tube/1.jpg train/1.jpg",
        "invalid/1.jpg valid/1.jpg",
        "cat/2019/1.jpg dog/2019/1.jpg",
        "contest/1.jpg valley/1.jpg trainer/1.jpg",
        "cat/1.jpg",
    ],
)
def test_class_names_that_resemble_splits_are_kept(names, tmp_path):
    expected = sorted(name.split("/")[0] for name in names.split())
    assert read_folder(create_files(tmp_path, names)).labels.tolist() == expected


def test_fit_prints_its_classes_and_counts(folder, tmp_path):
    (folder / "brick/00.png").unlink()
    lines = deepvis("fit", folder, "-o", tmp_path / "model", *SMALL).stderr.splitlines()
    assert [line.split() for line in lines[1:4]] == [["7", "brick"], ["8", "grass"], ["8", "gravel"]]


def test_evaluate_names_the_missing_classes(model, folder, tmp_path):
    for name in ("grass", "gravel"):
        shutil.rmtree(folder / name)
    for index, path in enumerate(sorted((folder / "brick").iterdir())):  # a known class may be nested
        path.rename(create_files(folder, f"brick/{index % 2}/.keep") / f"brick/{index % 2}" / path.name)
    result = deepvis("evaluate", model, folder, "--report", tmp_path / "report.html")
    assert (result.exit_code, "no images here: grass, gravel" in result.stderr) == (0, True)
    assert "grass, gravel." in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.skipif(os.name == "nt", reason="creating a link needs a privilege on Windows")
def test_unreadable_entries_are_named_and_the_rest_is_used(model, folder, tmp_path, monkeypatch):
    def scandir(path, scandir=os.scandir):  # permissions do not bind the superuser
        if os.path.basename(str(path)) == "locked":  # noqa: PTH119
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    create_files(folder, "brick/locked/1.png")
    (folder / "grass/loop").symlink_to("loop")
    (folder / "moved").symlink_to("nowhere")
    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.warns(SkippedImagesWarning, match="locked: Permission denied"):
        assert len(read_folder(folder).paths) == 24
    for arguments in (
        ["fit", folder, "-o", tmp_path / "new", *SMALL],
        ["predict", model, folder],
        ["evaluate", model, folder],
    ):
        result = deepvis(*arguments)
        skipped = [line for line in result.stderr.splitlines() if line.startswith("Skipped")]
        assert (result.exit_code, len(skipped)) == (3, 3)
    assert deepvis("predict", model, folder / "brick/locked", folder / "gravel").stdout.count("\n") == 9


@pytest.mark.parametrize(("flags", "expected"), [([], "balanced"), (["--no-balance"], None)])
def test_balance_flag_sets_class_weight(flags, expected, folder, tmp_path):
    deepvis("fit", folder, "-o", tmp_path / "model", *SMALL, *flags)
    assert load(tmp_path / "model").class_weight == expected
