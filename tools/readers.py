"""Each chapter as a notebook for readers, who have Jupyter or Colab and no checkout."""

import base64
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from tools.labels import Piece, Site, pieces
from tools.sources import ROOT, chapters, write_notebook

INSTALL = """\
# Installs deepvis. Your PyTorch and NumPy are pinned to the versions that you have, so pip cannot replace them.
from importlib.metadata import distributions

found = [each for name in ("torch", "numpy") for each in list(distributions(name=name))[:1]]
kept = " ".join(f"{{each.name}}=={{each.version}}" for each in found)
wheel = "{wheel}"
%pip install --quiet "deepvis[chapters] @ {{wheel}}" {{kept}}"""
DIAGRAM = re.compile(r"\]\(\.\./(assets/diagrams/([\w-]+\.svg))\)")


def offer_download(path: Path) -> None:
    """Put a link to the reader's notebook under the opening question of a staged chapter."""
    notebook = nbformat.read(path, as_version=4)
    target = f"../notebooks/{path.name}?download"  # without the query, Quarto looks for a page of that name
    link = f'<p class="download"><a href="{target}" download>Notebook for Jupyter or Colab</a></p>'
    first = notebook.cells[0]
    first.source = re.sub(r"^> .*$", rf"\g<0>\n\n```{{=html}}\n{link}\n```", first.source, count=1, flags=re.M)
    write_notebook(notebook, path)


def prose_cell(text: str) -> NotebookNode:
    """A Markdown cell that carries its diagrams with it."""
    files = {
        name: {"image/svg+xml": base64.b64encode((ROOT / path).read_bytes()).decode()}
        for path, name in DIAGRAM.findall(text)
    }
    return new_markdown_cell(DIAGRAM.sub(r"](attachment:\2)", text), **({"attachments": files} if files else {}))


def cells_of(piece: Piece, site: Site, chapter: str) -> list[NotebookNode]:
    if piece.cell is None:
        text = site.plain(piece.text, chapter)
        if piece.within == "note":
            text = re.sub(r"^", "> ", re.sub(r"\A## (.*)", r"**\1**\n", text), flags=re.M)
        return [prose_cell(text)]
    cells = [new_code_cell(piece.text)]
    if caption := piece.options.get("fig-cap") or piece.options.get("tbl-cap"):
        cells.append(prose_cell(site.plain(f"**@{piece.options['label']}.** {caption}", chapter)))
    return cells


def for_readers(path: Path, site: Site, wheel: str) -> NotebookNode:
    """The chapter at `path`, with an install cell, no outputs, and its solutions in a closed section at the end."""
    cells, solutions, exercise, heading = [], [], "", ""
    for piece in pieces(path):
        if piece.within.startswith("exr-") and piece.within != exercise:
            exercise = heading = piece.within
            piece = piece._replace(text=f"**@{exercise}.** {piece.text}")
        if piece.within == "solution" and heading:
            solutions.append(prose_cell(site.plain(f"### @{heading}", path.stem)))
            heading = ""
        (solutions if piece.within == "solution" else cells).extend(cells_of(piece, site, path.stem))
    notice = (
        f"This notebook is a chapter of [deepvis]({site.address}/index.html). It runs on small bundled data, so its "
        "figures will differ from those that the text quotes for the real data."
    )
    cells[1:1] = [prose_cell(notice), new_code_cell(INSTALL.format(wheel=wheel))]
    if solutions:
        closed = {"id": "solutions", "jp-MarkdownHeadingCollapsed": True}
        cells += [new_markdown_cell("## Solutions", metadata=closed), *solutions]
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    return new_notebook(cells=cells, metadata={"kernelspec": kernel, "colab": {"collapsed_sections": ["solutions"]}})


def build_wheel(out: Path) -> Path:
    """Build from a copy, since setuptools would leave files in the checkout and pack them again the next time."""
    with tempfile.TemporaryDirectory() as source:
        for name in ("pyproject.toml", "setup.py", "settings.ini", "README.md", "LICENSE"):
            shutil.copy(ROOT / name, source)
        for name in ("deepvis", "results"):
            shutil.copytree(
                ROOT / name, Path(source, name), ignore=shutil.ignore_patterns("*.checkpoints", "*.partial.*")
            )
        options = ["--quiet", "--no-deps", "--no-build-isolation", "--wheel-dir", out]
        subprocess.run([sys.executable, "-m", "pip", "wheel", *options, source], check=True)
    return next(out.glob("deepvis-*.whl"))


def write_all(site: Site) -> None:
    """Add the folder `notebooks` to the site, with the wheel that they install."""
    (out := site.folder / "notebooks").mkdir(exist_ok=True)
    wheel = f"{site.address}/notebooks/{build_wheel(out).name}"
    for path in chapters(ROOT):
        nbformat.write(for_readers(path, site, wheel), out / path.name)
