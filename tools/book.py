"""Build the book under build/: `python -m tools.book run|render|pdf|slides|store`."""

import argparse
import re
import shutil
from pathlib import Path

from tools import quarto, readers, reference, slides
from tools.execute import execute
from tools.labels import Site
from tools.sources import ROOT, chapters

BUILD = ROOT / "build"
SITE_SOURCES = ("_quarto.yml", "index.qmd", "references.bib", "assets", "book", "docs", "nbs")


def stage(name: str) -> Path:
    """A fresh copy of the book's sources, so that nothing is written among the tracked files."""
    folder = BUILD / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for source in SITE_SOURCES:
        if (ROOT / source).is_dir():
            shutil.copytree(ROOT / source, folder / source, ignore=shutil.ignore_patterns("text", ".*"))
        else:
            shutil.copy(ROOT / source, folder)
    reference.write(folder / "book")
    return folder


def site_of(folder: Path, address: str | None) -> Site:
    return Site(folder / "_book", address or (folder / "_book").as_uri())


def drop_widget_scripts(site: Path) -> None:
    """Quarto fetches these for any notebook with an HTML output. Ours need none, and the site must work offline."""
    scripts = r'<script src="https://cdn[^>]*/(jquery|require)[^>]*></script>|<script[^>]*>define\(.jquery.*?</script>'
    for page in site.rglob("*.html"):
        page.write_text(re.sub(scripts, "", page.read_text("utf-8")), "utf-8")


def render_site(folder: Path, address: str | None) -> None:
    for path in chapters(folder):
        readers.offer_download(path)
    quarto.render(folder, "html")
    drop_widget_scripts(folder / "_book")
    readers.write_all(site_of(folder, address))
    print(f"\nOpen the book at {(folder / '_book/index.html').as_uri()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["run", "render", "pdf", "slides", "store"])
    parser.add_argument("names", nargs="*", help="for store: the start of each notebook's name; all by default")
    parser.add_argument("--profile", default="quick", help="for run")
    parser.add_argument("--address", help="where the site will be published; by default its folder here")
    arguments = parser.parse_args()
    match arguments.action:
        case "store":
            names = arguments.names or [""]
            execute([path for name in names for path in sorted(ROOT.glob(f"nbs/{name}*.ipynb"))], "full")
        case "run":
            paths = sorted((folder := stage("run")).glob("nbs/*.ipynb"))
            for path, seconds in zip(paths, execute(paths, arguments.profile), strict=True):
                print(f"{path.stem:24}{seconds:4.0f} s")
            render_site(folder, arguments.address)
        case "render":
            render_site(stage("book"), arguments.address)
        case "pdf":
            quarto.render(folder := stage("pdf"), "typst")
            print(f"\nWrote {shutil.copy(folder / '_book/deepvis.pdf', BUILD)}")
        case "slides":
            slides.write_all(site_of(BUILD / "book", arguments.address), BUILD / "slides", BUILD / "course/slides")


if __name__ == "__main__":
    main()
