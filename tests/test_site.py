"""The built site, slides and readers' notebooks, as a reader meets them. `make test-release` builds them first."""

import os
import re
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urljoin, urlsplit

import nbformat
import pytest
import yaml
from nbclient import NotebookClient
from playwright.sync_api import expect, sync_playwright

from tools import quarto
from tools.book import BUILD, drop_widget_scripts
from tools.sources import ROOT, chapters

pytestmark = pytest.mark.release
SITE = BUILD / "book/_book"
LEFTOVERS = r"\\[a-zA-Z]+[{ ]|\$\$|\$\S[^$\n]*\S\$|\?@|@(?:sec|eq|fig|tbl|exr)-|\[@|:::|\{[#.][a-z]|\{\{<|_PROSE"
INSPECT = """(root) => {
  const prose = document.querySelector(root).cloneNode(true);
  prose.querySelectorAll("pre, code, .katex, style, script, .notes").forEach((each) => each.remove());
  const all = (selector, read) => [...document.querySelectorAll(selector)].map(read);
  return {
    prose: prose.textContent,
    broken: all(".katex-error, .quarto-unresolved-ref", (each) => each.textContent),
    directives: all("pre code", (each) => each.textContent).filter((code) => /^#\\| /m.test(code)),
    pictures: all(root + " img", (each) => [each.alt, each.dataset.src || each.getAttribute("src")]),
    links: all("a[href]", (each) => each.getAttribute("href")),
    ids: all("[id]", (each) => each.id),
  };
}"""
SIDEWAYS = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
# The WCAG contrast ratio of each text node in outputs and plain code blocks. A transparent figure counts as black text.
MEASURE_CONTRAST = """() => {
  const createContext = (width, height) =>
    new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  const pixel = createContext(1, 1);
  const compositeLuminance = (color, alpha = 1) => {
    Object.assign(pixel, { fillStyle: color, globalAlpha: alpha }).fillRect(0, 0, 1, 1);
    const [red, green, blue] = [...pixel.getImageData(0, 0, 1, 1).data]
      .map((value) => value / 255)
      .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  };
  const getStyles = (element) => (element ? [...getStyles(element.parentElement), getComputedStyle(element)] : []);
  const computeRatio = (element, color) => {
    let background = compositeLuminance("white"), opacity = 1;
    for (const style of getStyles(element)) {
      opacity *= style.opacity;
      // Bootstrap stripes table rows with an inset shadow.
      const stripe = style.boxShadow.match(/^(.*\\)) .* 9999px inset$/)?.[1] ?? "transparent";
      for (const fill of [style.backgroundColor, stripe]) background = compositeLuminance(fill, opacity);
    }
    const foreground = compositeLuminance(color, opacity);
    return (Math.max(foreground, background) + 0.05) / (Math.min(foreground, background) + 0.05);
  };
  const hasTransparency = (image) => {
    const context = createContext(32, 32);
    context.drawImage(image, 0, 0, 32, 32);
    return context.getImageData(0, 0, 32, 32).data.some((value, index) => index % 4 == 3 && value == 0);
  };
  document.querySelectorAll("main .collapse").forEach((element) => element.classList.add("show"));
  const selector = ".cell-output, .cell-output *, pre:not(.sourceCode) > code";
  return [...document.querySelectorAll(selector)].flatMap((element) => {
    if (!element.checkVisibility() || element.closest(".katex-mathml")) return [];
    if (element.matches("img")) return hasTransparency(element) ? [["figure", computeRatio(element, "black")]] : [];
    return [...element.childNodes]
      .filter((node) => node.nodeType == Node.TEXT_NODE && /[^\\s\\u200b]/.test(node.data))
      .map((node) => [node.data.trim().slice(0, 40), computeRatio(element, getComputedStyle(element).color)]);
  });
}"""
# A cell for each kind of output, by a text that it shows.
OUTPUT_SAMPLES = {
    "stdout": "print('stdout')",
    "stderr": "import sys\nprint('stderr', file=sys.stderr)",
    "12345": "12345",
    "ansi": "for code in [*range(30, 38), *range(90, 98), *range(40, 48), 7, '1;31', '38;5;28']:\n"
    "    print(f'\\x1b[{code}mansi\\x1b[0m')",
    "ZeroDivisionError": "1 / 0",
    "dataframe": "import pandas as pd\npd.DataFrame({'dataframe': [1, 2]})",
    "styler": "pd.DataFrame({'styler': [1, 2]}).style.highlight_max().set_caption('caption')",
    "ω": "import sympy\nsympy.sqrt(sympy.Symbol('omega')) / 2",
    "markdown": "from IPython.display import Markdown\nMarkdown('*markdown* with `code`')",
    "figure": "import matplotlib.pyplot as plt\nplt.figure(figsize=(2, 1), facecolor='none').text(0, 0, 'label')\n"
    "plt.axes(facecolor='none');",
}


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def address():
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=BUILD)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def page(address):
    """A page that can reach only our own server. Its errors, and its requests to other hosts, fail the test."""
    with sync_playwright() as playwright:
        path = os.environ.get("DEEPVIS_BROWSER") or shutil.which("chromium") or shutil.which("google-chrome")
        page, troubles = playwright.chromium.launch(executable_path=path).new_page(), []
        page.route(lambda url: not url.startswith(address), lambda r: troubles.append(r.request.url) or r.abort())
        page.on("pageerror", lambda error: troubles.append(f"{page.url}: {error}"))
        page.on("response", lambda r: r.status < 400 or "favicon" in r.url or troubles.append(r.url))
        yield page
        assert not troubles


def faults(found, path):
    pictures = [(alt, path.parent / source) for alt, source in found["pictures"] if not source.startswith("data:")]
    return [
        *re.findall(f".{{0,30}}(?:{LEFTOVERS}).{{0,30}}", found["prose"]),
        *found["broken"],
        *found["directives"],
        *(f"no alt text, or no file: {file.name}" for alt, file in pictures if not (alt and file.exists())),
    ]


def test_every_page_is_whole_and_fits_a_phone(page, address):
    paths, problems, ids, links = sorted(SITE.rglob("*.html")), [], {}, set()
    assert len(paths) > len(list(ROOT.glob("nbs/*.ipynb")))
    for path in paths:
        name = "/" + path.relative_to(BUILD).as_posix()
        page.goto(address + name)
        found = page.evaluate(INSPECT, "main")
        problems += [(name, fault) for fault in faults(found, path)]
        ids[name] = set(found["ids"])
        links |= {(name, urljoin(name, link)) for link in found["links"] if not urlsplit(link).scheme}
        for width in (375, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            problems += [(name, f"scrolls sideways at {width}")] * (page.evaluate(SIDEWAYS) > 0)
    for name, link in links:
        target, anchor = unquote(urlsplit(link).path), unquote(urlsplit(link).fragment)
        if not (BUILD / target[1:]).exists() or (anchor and anchor not in ids.get(target, ())):
            problems.append((name, f"broken link {link}"))
    assert not problems, "\n".join(map(str, problems))


def test_every_slider_changes_a_picture(page, address):
    page.goto(f"{address}/book/_book/nbs/69_play.html")
    assert page.locator(".flipbook").count() == 5
    for book in page.locator(".flipbook").all():
        for slider in book.locator("input").all():
            pictures, label = [image.get_attribute("src") for image in book.locator("img").all()], book.inner_text()
            slider.press("ArrowLeft")
            assert [image.get_attribute("src") for image in book.locator("img").all()] != pictures
            assert book.inner_text() != label
            slider.press("ArrowRight")
            assert [image.get_attribute("src") for image in book.locator("img").all()] == pictures


def test_search_and_the_dark_theme(page, address):
    page.goto(f"{address}/book/_book/index.html?q=annealed")
    page.locator(".aa-Input").first.fill("annealed importance")
    expect(page.locator(".aa-Panel")).to_contain_text("Measuring the likelihood")
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    page.goto(f"{address}/book/_book/index.html")
    expect(page.locator("body")).not_to_have_css("background-color", "rgb(255, 255, 255)")


@pytest.fixture(scope="module")
def sample_page():
    """Render OUTPUT_SAMPLES with the site's settings, outside and inside a callout. Return the page's URL path."""
    directory = BUILD / "output-samples"
    shutil.rmtree(directory, ignore_errors=True)
    shutil.copytree(ROOT / "assets", directory / "assets")
    html_format = yaml.safe_load((ROOT / "_quarto.yml").read_text("utf-8"))["format"]["html"]
    config = {"project": {"type": "website", "resources": ["assets/katex/**"]}, "format": {"html": html_format}}
    (directory / "_quarto.yml").write_text(yaml.safe_dump(config))
    cells = []
    for attributes in (".plain", ".callout-tip collapse=true"):
        cells.append(nbformat.v4.new_markdown_cell(f"::: {{{attributes}}}\n\n```\nfenced\n```"))
        cells += map(nbformat.v4.new_code_cell, OUTPUT_SAMPLES.values())
        cells.append(nbformat.v4.new_markdown_cell(":::"))
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})
    nbformat.write(NotebookClient(notebook, allow_errors=True).execute(), directory / "index.ipynb")
    quarto.render(directory, "html")
    drop_widget_scripts(directory / "_site")
    return "output-samples/_site/index.html"


def measure_contrast(page, url, theme):
    page.emulate_media(color_scheme=theme)
    page.goto(url)
    expect(page.locator("body")).to_contain_class(f"quarto-{theme}")
    return page.evaluate(MEASURE_CONTRAST)


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_every_output_kind_meets_wcag_contrast(page, address, sample_page, theme):
    ratios = measure_contrast(page, f"{address}/{sample_page}", theme)
    for sample_text in [*OUTPUT_SAMPLES, "fenced"]:
        assert sum(text.startswith(sample_text) for text, _ in ratios) >= 2, sample_text
    assert not {(text, round(ratio, 2)) for text, ratio in ratios if ratio < 4.5}


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_stored_outputs_meet_wcag_contrast(page, address, theme):
    minimum_ratios = {}
    for path in sorted(SITE.rglob("*.html")):
        if 'class="cell-output' in path.read_text("utf-8"):
            ratios = measure_contrast(page, f"{address}/{path.relative_to(BUILD).as_posix()}", theme)
            minimum_ratios |= {path.name: min(ratio for _, ratio in ratios)} if ratios else {}
    assert minimum_ratios
    assert not {name: round(ratio, 2) for name, ratio in minimum_ratios.items() if ratio < 4.5}


def test_every_chapter_has_sound_slides(page, address):
    problems = []
    for chapter in chapters(ROOT):
        page.goto(f"{address}/course/slides/{chapter.stem}.html")
        path = BUILD / f"course/slides/{chapter.stem}.html"
        problems += [(chapter.stem, fault) for fault in faults(page.evaluate(INSPECT, ".slides"), path)]
        assert page.locator("section.slide").count() >= 5
    assert not problems, "\n".join(map(str, problems))


@pytest.mark.parametrize("name", [path.name for path in chapters(ROOT)])
def test_a_readers_notebook_is_plain_markdown(name):
    notebook = nbformat.read(SITE / "notebooks" / name, as_version=4)
    nbformat.validate(notebook)
    text = "\n".join(cell.source for cell in notebook.cells)
    assert not re.search(r"@(sec|eq|fig|tbl|exr)-|\[@|^:::|^#\||\{#\w|\]\(\.\./", text, re.M)


def test_readers_notebooks_install_and_run_in_an_empty_folder(tmp_path):
    """In an environment that has Jupyter, PyTorch and a NumPy that is not the newest, as Colab does."""
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    scripts, torch = tmp_path / "env/bin", re.search(r"^torch==.*", (ROOT / "constraints.txt").read_text(), re.M)[0]
    subprocess.run([scripts / "pip", "install", "-q", torch, "numpy==2.3.5", "ipykernel", "nbclient"], check=True)
    versions = partial(subprocess.check_output, [scripts / "pip", "freeze"], text=True)
    kept = set(re.findall(r"^(?:torch|numpy)==.*", versions(), re.M))
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DEEPVIS")}
    for path in chapters(ROOT):
        (folder := tmp_path / path.stem).mkdir()
        shutil.copy(SITE / "notebooks" / path.name, folder)
        subprocess.run([scripts / "jupyter-execute", path.name], cwd=folder, env=environment, check=True)
    assert len(kept) == 2
    assert kept <= set(versions().splitlines())
