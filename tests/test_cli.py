import json
import shutil
import subprocess
import sys

import pytest
from commands import SMALL, deepvis, table

from deepvis import RBM, load


def test_fit_predict_evaluate(folder, tmp_path):
    model = tmp_path / "new" / "model"
    assert deepvis("fit", folder, "-o", model, *SMALL).exit_code == 0
    rows = table(deepvis("predict", model, folder / "grass", folder / "brick" / "00.png"))
    assert [row["label"] for row in rows] == ["grass"] * 8 + ["brick"]
    assert float(rows[-1]["score"]) == pytest.approx(load(model).decision_function([rows[-1]["path"]]).max(), abs=2e-3)
    for name in ("00.png", "01.png"):
        (folder / "brick" / name).rename(folder / "grass" / name)
    report = deepvis("evaluate", model, folder).stdout
    assert "80.0%  grass (10 images)" in report
    assert report.endswith("Mean class-wise accuracy: 93.3%\n")


def test_bad_images_are_named_the_rest_is_done_and_the_status_tells(folder, tmp_path):
    for name in ("empty.jpg", "phone.heic", "notes.txt"):
        (folder / "brick" / name).touch()
    model = tmp_path / "model"
    results = [
        deepvis("fit", folder, "-o", model, *SMALL),
        deepvis("predict", model, folder),
        deepvis("evaluate", model, folder),
    ]
    for result in results:
        assert result.exit_code == 3
        assert [result.stderr.count(name) for name in ("empty.jpg", "phone.heic", "notes.txt")] == [1, 1, 1]
    assert len(table(results[1])) == 24
    assert "accuracy: 100.0%" in results[2].stdout


def test_names_stay_text_in_the_csv(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder / "brick").rename(folder / '=SUM(1,"é")')
    names = ['a,"b".png', "=1+1.png", "@x.png", "two\nlines.png", "back\r=1.png"]
    for name in names:
        shutil.copy(folder / '=SUM(1,"é")' / "00.png", name)
    deepvis("fit", folder, "-o", "model", *SMALL)
    rows = table(deepvis("predict", "model", *names))
    assert [row["path"] for row in rows] == [names[0], "'=1+1.png", "'@x.png", *names[3:]]
    assert {row["label"] for row in rows} == {'\'=SUM(1,"é")'}


def test_errors_are_one_line(model, folder, tmp_path):
    RBM(2, 2).save(tmp_path / "rbm")
    (tmp_path / "empty").mkdir()
    shutil.copytree(folder / "brick", tmp_path / "one" / "wall")
    cases = {
        "is not a folder": ["fit", tmp_path / "nowhere", "-o", tmp_path / "m"],
        "one sub-folder per class": ["fit", folder / "brick", "-o", tmp_path / "m"],
        "two classes": ["fit", tmp_path / "one", "-o", tmp_path / "m"],
        "Unknown preset": ["fit", folder, "-o", tmp_path / "m", "--preset", "x"],
        "is a folder": ["fit", folder, "-o", tmp_path],
        "not a writable folder": ["fit", folder, "-o", model / "m"],
        "'abacus'": ["predict", model, folder, "--device", "abacus"],
        "'cuda:99'": ["fit", folder, "-o", tmp_path / "m", "--device", "cuda:99"],
        "no model file": ["predict", tmp_path / "m", folder],
        "not a deepvis model": ["predict", folder / "brick" / "00.png", folder],
        "does not classify": ["predict", tmp_path / "rbm", folder],
        "no images": ["predict", model, tmp_path / "empty"],
        "wall": ["evaluate", model, tmp_path / "one"],
    }
    for cause, arguments in cases.items():
        result = deepvis(*arguments)
        assert (result.exit_code, result.stdout) == (1, "")
        assert cause in result.stderr.splitlines()[-1]


def test_fit_replaces_a_model_but_never_a_photograph(model, folder):
    before = (photo := folder / "brick" / "00.png").read_bytes()
    assert deepvis("fit", folder, "-o", photo).exit_code == 1
    assert photo.read_bytes() == before
    assert deepvis("fit", folder, "-o", model, "--preset", "fast", "--words", 8).exit_code == 0
    assert load(model).n_words == 8


def test_importing_the_command_does_not_import_torch():
    code = "import sys, deepvis.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_reproduce_lists_runs_and_refuses(tmp_path):
    assert "figure-3.14" in deepvis("reproduce").stdout
    assert deepvis("reproduce", "table-9.9").exit_code == 1
    assert deepvis("reproduce", "mnist-probe", "--profile", "quick", "--out", tmp_path).exit_code == 0
    assert json.loads((tmp_path / "mnist-probe.json").read_text())["trials"]
