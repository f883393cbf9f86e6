"""Slow checks, for `make test-release`."""

import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from deepvis.coding.classification import split_per_class
from deepvis.toolbox.datasets import labelled_images
from tools.readers import build_wheel
from tools.sources import ROOT

pytestmark = pytest.mark.release


def measured(*arguments):
    """The command's standard output, and its peak memory in GB."""
    command = [Path(sys.executable).with_name("deepvis"), *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return output, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


@pytest.mark.parametrize(("preset", "accuracy", "gigabytes"), [("fast", 80, 2), ("balanced", 86, 4)])
def test_15_scenes_from_the_command_line(preset, accuracy, gigabytes, tmp_path):
    paths, labels, _ = labelled_images("15-scenes")
    for part, rows in zip(("train", "test"), split_per_class(labels, 100, seed=0), strict=True):
        for row in rows:
            (tmp_path / part / labels[row]).mkdir(parents=True, exist_ok=True)
            shutil.copy(paths[row], tmp_path / part / labels[row])
    _, to_fit = measured("fit", tmp_path / "train", "-o", tmp_path / "model", "--preset", preset)
    report, to_evaluate = measured("evaluate", tmp_path / "model", tmp_path / "test")
    print(f"\n{report}Peak memory: {to_fit:.2f} GB to fit, {to_evaluate:.2f} GB to evaluate")
    assert float(re.search(r"accuracy: ([\d.]+)%", report)[1]) >= accuracy
    assert max(to_fit, to_evaluate) < gigabytes


def test_the_pip_only_route_runs_a_chapter_outside_the_checkout(tmp_path):
    shutil.copytree(ROOT, source := tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    scripts = tmp_path / "env" / "bin"
    subprocess.run([scripts / "pip", "install", "-q", "-c", ROOT / "constraints.txt", f"{source}[book]"], check=True)
    shutil.rmtree(source)
    shutil.copy(ROOT / "nbs/43_dictionaries.ipynb", tmp_path)
    environment = os.environ | {"DEEPVIS_PROFILE": "quick"}
    run = subprocess.run([scripts / "jupyter-execute", "43_dictionaries.ipynb"], cwd=tmp_path, env=environment)
    assert run.returncode == 0
    assert not (scripts / "nbdev-export").exists()


def python_of(version, tmp_path):
    found = shutil.which(f"python{version}")
    if found and not subprocess.run([found, "-V"], capture_output=True).returncode:  # pyenv's shim may lead nowhere
        return found
    if not (conda := shutil.which("micromamba") or shutil.which("conda")):
        pytest.skip(f"needs python{version}, micromamba or conda")
    channel = ["--override-channels", "-c", "conda-forge"]
    subprocess.run([conda, "create", "-qy", "-p", tmp_path / "python", *channel, f"python={version}"], check=True)
    return tmp_path / "python/bin/python"


@pytest.mark.parametrize("version", ["3.13", "3.15"])
def test_the_readme_runs_from_a_wheel_and_from_git(version, folder, tmp_path):
    """The git route installs the last commit."""
    subprocess.run([python_of(version, tmp_path), "-m", "venv", tmp_path / "env"], check=True)
    scripts, run = tmp_path / "env/bin", partial(subprocess.run, cwd=tmp_path, check=True)
    shutil.copytree(folder, tmp_path / "photos")
    shutil.copy(folder / "brick/00.png", tmp_path / "new.jpg")
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.S)[1]
    for source in (build_wheel(tmp_path), f"git+{ROOT.as_uri()}"):
        run([scripts / "pip", "install", "-q", source])
        assert "brick" in run([scripts / "python", "-c", example], stdout=subprocess.PIPE, text=True).stdout
        run([scripts / "deepvis", "fit", "photos", "-o", "model", "--preset", "fast"])
        assert list(tmp_path.glob("env/lib/*/site-packages/deepvis/py.typed"))
        run([scripts / "pip", "uninstall", "-qy", "deepvis"])
