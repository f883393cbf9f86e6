"""The tools that make pages, readers' notebooks and slides, without Quarto. test_site.py checks their real output."""

import ast
import inspect
import re
import shutil

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

import deepvis
from tools import diagrams, readers, reference, slides
from tools.labels import Site, pieces
from tools.sources import ROOT, chapters

PAGE = r"""<main><h1><span id="sec-one"><span>1</span> <span class="chapter-title">One</span></span></h1>
<span id="eq-sum">\[a + b \tag{1.1}\]</span> <div id="fig-dot"><figcaption>Figure&nbsp;1.1: A dot.</figcaption></div>
<div id="exr-add"><span class="theorem-title">Exercise 1.1</span></div>
<span class="citation" data-cites="goh2013">(Goh 2013, sec. 2.2)</span>
<span class="citation" data-cites="goh2013">(Goh 2013)</span>
<span class="citation" data-cites="goh2013">Goh (2013)</span>
</main>"""


@pytest.fixture
def site(tmp_path):
    (tmp_path / "nbs").mkdir()
    (tmp_path / "nbs/10_one.html").write_text(PAGE)
    return Site(tmp_path, "https://example.org/book/")


@pytest.fixture
def chapter(tmp_path):
    figure = new_code_cell('#| label: fig-dot\n#| fig-cap: "A dot, as in @eq-sum."\n#| fig-alt: "Round."\nplot()')
    figure.outputs = [new_output("display_data", {"image/png": "AAAA"})]
    cells = [
        new_markdown_cell("# One {#sec-one}\n\n> Why?\n\nIt opens.\n\n## Sums\n\nAdd them:\n\n$$\na + b\n$$ {#eq-sum}"),
        new_code_cell("#| default_exp: one\n#| include: false"),
        figure,
        new_markdown_cell(
            "::: {.callout-note}\n## Against the thesis\nIt differs.\n:::\n\n::: {#exr-add}\nAdd 2 and 2.\n:::\n\n"
            '::: {.callout-tip collapse="true"}\n## Solution\nIt is four.'
        ),
        new_code_cell("assert 2 + 2 == 4"),
        new_markdown_cell(":::\n\nThe end."),
    ]
    nbformat.write(new_notebook(cells=cells), path := tmp_path / "10_one.ipynb")
    return path


def test_references_and_citations_are_resolved_outside_code(site):
    text = "@goh2013 says so [@goh2013, section 2.2], twice [@goh2013], in @eq-sum and `@sec-one`."
    assert (
        site.plain(text, "10_one")
        == "Goh (2013) says so (Goh 2013, sec. 2.2), twice (Goh 2013), in Equation 1.1 and `@sec-one`."
    )
    assert site.plain("See @sec-one.", "11_two") == "See [“One”](https://example.org/book/nbs/10_one.html#sec-one)."


def test_a_readers_notebook_keeps_its_solutions_to_the_end(site, chapter):
    sources = [cell.source for cell in readers.for_readers(chapter, site, "https://example.org/a.whl").cells]
    assert sources[0].endswith("a + b\n\\tag{1.1}\n$$")
    assert "https://example.org/a.whl" in sources[2]
    assert sources[3:] == [
        "plot()",
        "**Figure 1.1.** A dot, as in Equation 1.1.",
        "> **Against the thesis**\n> \n> It differs.",
        "**Exercise 1.1.** Add 2 and 2.",
        "The end.",
        "## Solutions",
        "### Exercise 1.1",
        "It is four.",
        "assert 2 + 2 == 4",
    ]


def test_slides_show_equations_and_figures_and_leave_solutions_to_the_notes(site, chapter, tmp_path):
    deck = slides.deck_of(chapter, site, tmp_path)
    shown = re.sub(r"::: notes\n.*?\n:::", "", deck, flags=re.S)
    assert all(part in shown for part in ("Add them:\n\n$$\na + b", "](fig-dot.png)", "- It differs.", "Add 2 and 2."))
    assert "It is four." in deck
    assert "It is four." not in shown


@pytest.mark.parametrize("path", [path for path in chapters(ROOT) if path.stem < "69"], ids=lambda path: path.stem)
def test_a_chapter_has_four_exercises_and_solves_all_but_the_open_ones(path):
    parts = list(pieces(path))
    exercises = {piece.within: at for at, piece in enumerate(parts) if piece.within.startswith("exr-")}
    assert len(exercises) >= 4
    for at in exercises.values():
        assert parts[at].text.startswith("*Open.*") or parts[at + 1].within == "solution"
    assert any(piece.cell for piece in parts if piece.within == "solution")  # and nbval runs that cell


def test_every_figure_has_alt_text():
    figures = [p.options for path in ROOT.glob("nbs/*.ipynb") for p in pieces(path) if "fig-cap" in p.options]
    assert figures
    assert [each["label"] for each in figures if not each.get("fig-alt")] == []


def test_the_diagrams_that_are_drawn_are_those_that_are_shown():
    text = "".join(path.read_text(encoding="utf-8") for path in [*ROOT.glob("nbs/text/*"), *ROOT.glob("book/*.qmd")])
    stored = {path.stem for path in ROOT.glob("assets/diagrams/*")}
    assert set(re.findall(r"diagrams/([\w-]+)\.svg", text)) == set(diagrams.DIAGRAMS) == stored


def test_the_reference_shows_the_arguments_that_python_sees(tmp_path):
    reference.write(tmp_path)
    page = (tmp_path / "reference.qmd").read_text(encoding="utf-8")
    for name in set(deepvis.__all__) - {"PartialResultError", "SkippedImagesWarning"}:
        shown = re.search(rf"## {name}\n\n```python\n(.*)", page)[1]
        arguments = {each.arg for each in ast.walk(ast.parse(f"def {shown}: ...")) if isinstance(each, ast.arg)}
        assert arguments == set(inspect.signature(getattr(deepvis, name)).parameters)


@pytest.mark.parametrize("name", {code: name for name, code in reference.examples().items()}.values())
def test_the_examples_of_the_reference_run(name, folder, monkeypatch, capsys):
    monkeypatch.chdir(folder.parent)
    shutil.copytree(folder, "photos")
    exec(reference.examples()[name], {})
    assert capsys.readouterr().out
