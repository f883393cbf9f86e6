import ast
import re
import shutil
import subprocess
from importlib.util import resolve_name

import nbformat
import pytest

from benchmarks.harness import recorded_rows, table
from tools import sources
from tools.sources import ROOT

NOTEBOOKS = sorted(ROOT.glob("nbs/*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_stored_outputs_are_complete_quiet_and_from_the_full_profile(path):
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1)), "run `make outputs`"
    outputs = [output for cell in cells for output in cell.outputs]
    assert not [output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"]
    text = " ".join(output.get("text") or output.data.get("text/plain", "") for output in outputs)
    assert not re.search(r"Profile: quick|/home/|/root/|/Users/|/tmp/", text)
    assert f"nbs/{path.name}" in (ROOT / "_quarto.yml").read_text()


@pytest.mark.parametrize("path", sorted(ROOT.glob("results/speed*.json")), ids=lambda path: path.stem)
def test_the_manual_shows_the_recorded_speeds(path):
    assert table(recorded_rows(path)) in (ROOT / "docs/speed.md").read_text(encoding="utf-8")


def test_no_layer_imports_a_later_one():
    layers = ["toolbox", "shallow", "regularize", "deep", "coding", "pooling", "estimators", "experiments", "cli"]
    for rank, layer in enumerate(layers[:-1]):
        for path in ROOT.glob(f"deepvis/{layer}/*.py"):
            imports = [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.ImportFrom)]
            names = [resolve_name("." * node.level + (node.module or ""), f"deepvis.{layer}") for node in imports]
            assert not {name.split(".")[1] for name in names if name.startswith("deepvis.")} & {*layers[rank + 1 :]}, (
                path
            )


@pytest.mark.parametrize("page", ["README.md", "docs/library.md"])
def test_the_examples_in_the_docs_run(page, folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    shutil.copytree(folder, "photos")
    shutil.copy(folder / "brick" / "00.png", "new.jpg")
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)
    assert examples
    exec("\n".join(examples), {})


@pytest.fixture
def project(tmp_path):
    """A committed project with one notebook, its text and its module."""
    for name in ("pyproject.toml", "nbs/84_folders.ipynb", "nbs/text/84_folders.md", "deepvis/toolbox/folders.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    for command in ("init -q", "add .", "-c user.name=test -c user.email=test@example.com commit -qm start"):
        subprocess.run(["git", *command.split()], cwd=tmp_path, check=True)
    return tmp_path


def edit(path, old, new):
    path.write_text(path.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")


@pytest.mark.parametrize("form", ["nbs/84_folders.ipynb", "nbs/text/84_folders.md"])
def test_an_edit_to_either_form_is_noticed_and_exported(form, project):
    edit(project / form, "desktop.ini", "edited.ini")
    assert "differ" in sources.disagreements(project)[0]
    sources.export(project)
    assert sources.disagreements(project) == []
    assert "edited.ini" in (project / "deepvis/toolbox/folders.py").read_text()


def test_edits_to_both_forms_are_never_overwritten(project):
    edit(project / "nbs/84_folders.ipynb", "desktop.ini", "one.ini")
    edit(project / "nbs/text/84_folders.md", "desktop.ini", "other.ini")
    with pytest.raises(SystemExit, match="which to keep"):
        sources.export(project)


def test_orphans_and_double_claims_are_noticed(project):
    shutil.copy(project / "deepvis/toolbox/folders.py", project / "deepvis/orphan.py")
    shutil.copy(project / "nbs/84_folders.ipynb", project / "nbs/85_copy.ipynb")
    problems = "\n".join(sources.disagreements(project))
    assert "orphan.py" in problems
    assert "Two notebooks" in problems
