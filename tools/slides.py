"""A deck of slides for each chapter, from its own cells. The prose becomes the speaker's notes."""

import base64
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from tools import quarto
from tools.labels import Piece, Site, pieces
from tools.sources import ROOT, chapters

LONGEST_CODE, LONGEST_TABLE = 14, 13  # lines and rows that fit on a slide


@dataclass
class Deck:
    site: Site
    chapter: str
    folder: Path
    heading: str = "The question"
    slides: list[tuple[str, str, str]] = field(default_factory=list)  # a heading, a body and notes
    notes: list[str] = field(default_factory=list)

    def plain(self, text: str) -> str:
        return self.site.plain(text, self.chapter, links=False).replace("../assets/", "assets/")

    def show(self, body: str, heading: str | None = None) -> None:
        """A new slide, whose notes are the prose since the last one."""
        self.slides.append((heading or self.heading, body, "\n\n".join(self.notes)))
        self.notes = []

    def end_section(self) -> None:
        """Prose that follows a section's last slide belongs to it. A section with no slide shows its opening."""
        if self.notes and not (self.slides and self.slides[-1][0] == self.heading):
            self.show("\n".join(f"- {sentence}" for sentence in sentences(self.notes[0])[:5]))
        elif self.notes:
            heading, body, notes = self.slides.pop()
            self.slides.append((heading, body, "\n\n".join([notes, *self.notes])))
        self.notes = []

    def add_paragraph(self, paragraph: str) -> None:
        if title := re.match(r"#+ (.*)", paragraph):
            self.end_section()
            self.heading = title[1]
        elif paragraph.startswith("$$"):
            lead = " ".join(sentences(self.notes[-1])[-2:]) if self.notes else ""
            self.show(f"{lead}\n\n{paragraph}")
        elif paragraph.startswith("!["):
            self.show(re.sub(r"!\[(.*)\](\(.*\))", r'![]\2{fig-alt="\1" width=100% .nostretch}', paragraph, count=1))
        elif re.match(r"\||- |1\. ", paragraph):
            self.show(paragraph)
        else:
            self.notes.append(paragraph)

    def add_code(self, piece: Piece) -> None:
        if caption := piece.options.get("fig-cap") or piece.options.get("tbl-cap"):
            data = next(output.data for output in reversed(piece.cell.outputs) if "data" in output)
            caption = self.plain(f"**@{piece.options['label']}.** {caption}")
            if "image/png" in data:
                (self.folder / (name := f"{piece.options['label']}.png")).write_bytes(
                    base64.b64decode(data["image/png"])
                )
                self.show(f'![]({name}){{fig-alt="{piece.options["fig-alt"]}"}}\n\n{caption}')
            else:
                size = "long" if data["text/html"].count("</tr>") > LONGEST_TABLE else "short"
                self.show(f"::: {size}\n```{{=html}}\n{data['text/html']}\n```\n:::\n\n{caption}")
        elif "export" in piece.options and "code-fold" not in piece.options and piece.text.count("\n") < LONGEST_CODE:
            self.show(f"```python\n{piece.text}\n```")

    def add(self, piece: Piece) -> None:
        if piece.cell is not None and not piece.within:
            self.add_code(piece)
        elif piece.within == "solution":
            self.notes.append(f"```python\n{piece.text}\n```" if piece.cell else self.plain(piece.text))
        elif piece.within.startswith("exr-") and not piece.cell:
            self.end_section()
            self.heading = self.plain(f"@{piece.within}")
            self.show(self.plain(piece.text))
        elif piece.within == "note":
            title, _, text = self.plain(piece.text).partition("\n")
            self.end_section()
            points = sentences(" ".join(text.split()))
            for start in range(0, len(points), 6):
                self.show("\n".join(f"- {point}" for point in points[start : start + 6]), title.lstrip("# "))
        elif not piece.cell:
            for paragraph in piece.text.split("\n\n"):
                self.add_paragraph(self.plain(paragraph.strip()))


def sentences(paragraph: str) -> list[str]:
    return re.split(r"(?<=[.?])(?<!\bal\.) +(?=[A-Z“*`$])", paragraph)


def deck_of(path: Path, site: Site, folder: Path) -> str:
    """The deck's source. Its pictures are written into `folder`."""
    first, *rest = pieces(path)
    deck = Deck(site, path.stem, folder)
    title, question, *opening = first.text.split("\n\n")
    for piece in (first._replace(text="\n\n".join(opening)), *rest):
        deck.add(piece)
    deck.end_section()
    header = f"---\ntitle: |\n  {deck.plain(title)[2:]}\nsubtitle: |\n  {deck.plain(question)[2:]}\n---\n"
    return header + "".join(f"\n## {head}\n\n{body}\n\n::: notes\n{notes}\n:::\n" for head, body, notes in deck.slides)


def write_all(site: Site, project: Path, out: Path) -> None:
    shutil.rmtree(project, ignore_errors=True)
    shutil.copytree(ROOT / "course/slides", project)
    shutil.copytree(ROOT / "assets", project / "assets")
    for path in chapters(ROOT):
        (project / f"{path.stem}.qmd").write_text(deck_of(path, site, project), encoding="utf-8")
    quarto.render(project, "revealjs")
    shutil.rmtree(out, ignore_errors=True)
    shutil.copytree(project / "_slides", out)
    print(f"\nThe slides are in {out}")
