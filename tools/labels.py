"""Turn a chapter's Quarto Markdown into plain Markdown, with the numbers and citations of the rendered site."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import nbformat
import yaml
from bs4 import BeautifulSoup, Tag
from nbformat import NotebookNode

LABEL = r"(?:sec|eq|fig|tbl|exr)-[\w-]*\w"
CITATION = r"\[[\w ]*@[^\]]*\]|(?<!\w)@[a-z]+\d{4}\w*"
VERBATIM = re.compile(r"(```.*?```|`[^`\n]*`)", re.S)


def name_of(element: Tag) -> str:
    """What the site calls a labelled element, such as "Figure 4.2"."""
    kind = element["id"].split("-")[0]
    if kind == "eq":
        return "Equation " + re.search(r"\\tag\{(.*?)\}", element.text)[1]
    if kind == "sec":
        return "Section " + element["data-number"]
    title = element.select_one(".theorem-title" if kind == "exr" else "figcaption")
    return " ".join(title.text.split()[:2]).rstrip(":")


class Site:
    """The rendered pages in `folder`, which will be published at `address`."""

    def __init__(self, folder: Path, address: str):
        self.folder, self.address = folder, address.rstrip("/")
        self.targets: dict[str, tuple[str, str]] = {}  # a label's name, and its page
        self.citations: dict[str, list[tuple[str, str]]] = defaultdict(list)  # a page's keys and texts, in order
        for path in sorted(folder.glob("*/*.html")):
            page, soup = path.relative_to(folder).as_posix(), BeautifulSoup(path.read_bytes(), "html.parser")
            if not soup.main:
                continue
            for element in soup.main.select("h1 [id^=sec-]"):
                self.targets[element["id"]] = f"“{(element.select_one('.chapter-title') or element).text}”", page
            for element in soup.main.select("[id^=eq-], div[id^=fig-], div[id^=tbl-], [id^=exr-], section[id^=sec-]"):
                self.targets[element["id"]] = name_of(element), page
            for cited in soup.main.select("span.citation"):
                self.citations[path.stem].append((cited["data-cites"], " ".join(cited.text.split())))

    def _citation(self, source: str, chapter: str) -> str:
        keys, place = " ".join(re.findall(r"@(\w+)", source)), set(re.findall(r"\b\d+(?:\.\d+)*\b", source))
        fits = [
            text
            for cited, text in self.citations[chapter]
            if cited == keys and text.startswith("(") == source.startswith("[") and all(n in text for n in place)
        ]
        return min(fits, key=len)

    def plain(self, text: str, chapter: str, links: bool = True) -> str:
        """`text` from the notebook named `chapter`, without labels, references or citation keys."""

        def reference(found: re.Match[str]) -> str:
            name, page = self.targets[found[1]]
            here = Path(page).stem == chapter
            return f"[{name}]({self.address}/{page}#{found[1]})" if links and not here else name

        def tag(found: re.Match[str]) -> str:
            return rf"\tag{{{self.targets[found[1]][0].split()[1]}}}" + "\n$$"

        def figure(found: re.Match[str]) -> str:
            return f"![{found[4]}]({found[2]})\n\n**{self.targets[found[3]][0]}.** {found[1]}"

        def resolve(prose: str) -> str:
            prose = re.sub(rf"\$\$ *\{{#({LABEL})\}}", tag, prose)
            prose = re.sub(rf'!\[(.*)\]\((.*)\)\{{#({LABEL}) fig-alt="(.*)"\}}', figure, prose)
            prose = re.sub(r"\]\(\.\./(docs/[\w-]+)\.md", rf"]({self.address}/\1.html", prose)
            prose = re.sub(rf"@({LABEL})", reference, re.sub(rf" *\{{#{LABEL}\}}", "", prose))
            return re.sub(CITATION, lambda found: self._citation(found[0], chapter), prose)

        return "".join(part if n % 2 else resolve(part) for n, part in enumerate(VERBATIM.split(text)))


class Piece(NamedTuple):
    """Prose or code, and what it lies `within`: "", "note", "solution", or an exercise's label."""

    within: str
    text: str
    cell: NotebookNode | None = None  # for code
    options: dict = {}  # noqa: RUF012


def pieces(path: Path) -> Iterator[Piece]:
    """A notebook's code without its directives, and its prose cut at the fences of callouts and exercises."""
    within = ""
    for cell in nbformat.read(path, as_version=4).cells:
        if cell.cell_type == "code":
            options = yaml.safe_load("\n".join(re.findall(r"^#\| (.*)", cell.source, re.M))) or {}
            if code := re.sub(r"^#\|.*\n?", "", cell.source, flags=re.M).strip():
                yield Piece(within, code, cell, options)
            continue
        for n, part in enumerate(re.split(r"^:::(.*)$", cell.source, flags=re.M)):
            if n % 2:
                exercise = re.search(LABEL, part)
                within = (
                    exercise[0] if exercise else "solution" if "collapse" in part else "note" if part.strip() else ""
                )
            elif text := part.strip().removeprefix("## Solution").strip():
                yield Piece(within, text)
