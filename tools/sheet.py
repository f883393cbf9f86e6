"""Boxes and arrows on a Matplotlib canvas, in inches from its lower left corner."""

from collections.abc import Sequence
from itertools import pairwise, product
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch, FancyBboxPatch, Patch

WIDTH, INK, ACCENT = 7.5, "#222222", "#B84A00"
FILLS = {"data": "#FFFFFF", "fixed": "#E8E8E8", "learned": "#CDE6F5", "target": "#FBDFC0"}


class Sheet:
    """White boxes hold data, grey ones fixed steps, blue ones what is learned, and orange ones targets and labels."""

    def __init__(self, height: float):
        self.figure = Figure((WIDTH, height))
        self.axes = self.figure.add_axes((0, 0, 1, 1), xlim=(0, WIDTH), ylim=(0, height))
        self.axes.axis("off")

    def text(self, x: float, y: float, words: str, colour: str = INK, size: float = 9.5) -> None:
        self.axes.text(x, y, words, ha="center", va="center", color=colour, fontsize=size, zorder=4)

    def box(
        self, x: float, y: float, words: str, kind: str = "data", width: float = 1.1, height: float = 0.5
    ) -> FancyBboxPatch:
        corner, style = (x - width / 2, y - height / 2), "round,pad=0,rounding_size=0.07"
        box = FancyBboxPatch(corner, width, height, style, facecolor=FILLS[kind], edgecolor=INK, lw=0.8, zorder=3)
        self.axes.add_patch(box)
        self.text(x, y, words)
        return box

    def arrow(
        self,
        start: FancyBboxPatch,
        end: FancyBboxPatch,
        words: str = "",
        at: tuple[float, float] = (0, 0.14),
        bend: float = 0,
        style: str = "-|>",
        back: bool = False,
    ) -> None:
        """`words` stand `at` an offset from the middle. An arrow that leads `back` is orange and dashed."""
        a, b = (
            np.array([box.get_x() + box.get_width() / 2, box.get_y() + box.get_height() / 2]) for box in (start, end)
        )
        colour = ACCENT if back else INK
        look = {"color": colour, "lw": 1, "linestyle": (0, (3, 1.5)) if back else "-", "mutation_scale": 11}
        ends: dict[str, Patch] = {"patchA": start, "patchB": end}
        self.axes.add_patch(FancyArrowPatch(a, b, arrowstyle=style, connectionstyle=f"arc3,rad={bend}", **ends, **look))
        self.text(*((a + b) / 2 + at), words, colour, 9)

    def chain(self, y: float, steps: Sequence[tuple[str, str]], height: float = 0.6) -> list[FancyBboxPatch]:
        """Boxes across the whole sheet, each a text and a kind, joined by arrows."""
        pitch = WIDTH / len(steps)
        boxes = [self.box((n + 0.5) * pitch, y, *step, pitch - 0.27, height) for n, step in enumerate(steps)]
        for start, end in pairwise(boxes):
            self.arrow(start, end)
        return boxes

    def units(self, x: float, layers: Sequence[tuple[float, int, str]]) -> None:
        """Rows of units about `x`, each a height, a count and a kind, with every link between successive rows."""
        rows = [[(x + 0.45 * (n - (count - 1) / 2), y) for n in range(count)] for y, count, _ in layers]
        for lower, upper in pairwise(rows):
            for link in product(lower, upper):
                self.axes.plot(*zip(*link, strict=True), color="#888888", lw=0.6)
        for row, (_, _, kind) in zip(rows, layers, strict=True):
            for centre in row:
                self.axes.add_patch(Circle(centre, 0.13, facecolor=FILLS[kind], edgecolor=INK, lw=0.8, zorder=3))

    def save(self, path: Path) -> None:
        with mpl.rc_context({"svg.hashsalt": "deepvis"}):  # the same file every time
            self.figure.savefig(path, metadata={"Date": None})
