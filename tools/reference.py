"""The API reference, read from the notebooks' exported cells."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import deepvis
from tools.labels import pieces
from tools.sources import ROOT, chapters

Definition = ast.FunctionDef | ast.ClassDef
FOLDED = '.callout-tip collapse="true" icon=false title="Example"'


@dataclass
class Entry:
    node: Definition
    module: str
    chapter: str  # its label
    example: str


def entries(path: Path) -> Iterator[Entry]:
    """A notebook's documented definitions, each with the first short cell that goes on to use it."""
    source, code = path.read_text(encoding="utf-8"), [piece for piece in pieces(path) if piece.cell]
    module, label = re.search(r"default_exp: ([\w.]+)", source), re.search(r"\{#(sec-[\w-]+)\}", source)
    for n, piece in enumerate(code):
        short = [each.text for each in code[n:] if "export" not in each.options and each.text.count("\n") < 10]
        for node in ast.parse(piece.text).body if "export" in piece.options else []:
            if isinstance(node, Definition) and not node.name.startswith("_"):
                example = next((text for text in short if re.search(rf"\b{node.name}\(", text)), "")
                yield Entry(node, f"deepvis.{module[1]}", label[1], example)


def signature(node: Definition, known: dict[str, Entry]) -> str:
    """The call, without types. A class takes what its `__init__` does, or its fields and those of its parent."""

    def arguments(node: Definition) -> list[str]:
        if isinstance(node, ast.FunctionDef):
            bare = ast.parse(ast.unparse(node)).body[0].args
            for each in ast.walk(bare):
                if isinstance(each, ast.arg):
                    each.annotation = None
            return [re.sub(r"^(self|cls)\b(, )?", "", ast.unparse(bare))]
        if init := next((each for each in node.body if getattr(each, "name", "") == "__init__"), None):
            return arguments(init)
        parent = next((known[name].node for name in map(ast.unparse, node.bases) if name in known), None)
        has_fields = "dataclass" in "".join(map(ast.unparse, node.decorator_list)) or "NamedTuple" in map(
            ast.unparse, node.bases
        )
        own = [each for each in node.body if has_fields and isinstance(each, ast.AnnAssign)]
        own = [each for each in own if "ClassVar" not in ast.unparse(each.annotation)]
        texts = (arguments(parent) if parent else []) + [field(each) for each in own]
        return list({text.split("=")[0]: text for text in texts}.values())

    return f"{node.name}({', '.join(filter(None, arguments(node)))})"


def field(node: ast.AnnAssign) -> str:
    default = re.sub(r"field\(default=(.*?)(, kw_only=True)?\)$", r"\1", ast.unparse(node.value)) if node.value else ""
    return ast.unparse(node.target) + (f"={default}" if default else "")


def documentation(node: Definition) -> str:
    """The docstring as Markdown, with NumPy-style sections as lists."""
    text = re.sub(r"^(\w+)\n-{3,}$", r"**\1**\n", ast.get_docstring(node) or "", flags=re.M)
    text = re.sub(r"^([\w, ]+) : ", r"- `\1`: ", text, flags=re.M)
    return "`".join(
        part if n % 2 else re.sub(r"(?<!\*)\*(?!\*)|[@^]", r"\\\g<0>", part) for n, part in enumerate(text.split("`"))
    )


def methods(node: Definition, known: dict[str, Entry], inherit: bool) -> dict[str, str]:
    """A line for each documented method."""
    found: dict[str, str] = {}
    if isinstance(node, ast.ClassDef):
        for name in map(ast.unparse, node.bases if inherit else []):
            found |= methods(known[name].node, known, True) if name in known else {}
        for each in node.body:
            if isinstance(each, ast.FunctionDef) and ast.get_docstring(each) and not each.name.startswith("_"):
                is_value = any("property" in ast.unparse(decorator) for decorator in each.decorator_list)
                call = each.name if is_value else signature(each, known)
                found[each.name] = f"- `{call}`: {' '.join(documentation(each).split())}"
    return found


def examples() -> dict[str, str]:
    """For each name at the top of the package, a program that runs by itself."""
    _, *cells = re.split(r"^# %% (.*)\n", (ROOT / "book/examples.py").read_text(encoding="utf-8"), flags=re.M)
    return {
        name: code.strip() for names, code in zip(cells[::2], cells[1::2], strict=True) for name in names.split(", ")
    }


def public_page(known: dict[str, Entry]) -> str:
    page = dedent("""\
        # API reference {#sec-reference}

        These names are imported from `deepvis`. The [library page](../docs/library.md) explains their inputs and
        limits, and @sec-modules lists the parts from which they are built. The examples on images expect a folder
        `photos`, with a sub-folder for each class.
        """)
    for name, example in examples().items():
        node, chapter = known[name].node, known[name].chapter
        parts = [
            f"## {name}",
            f"```python\n{signature(node, known)}\n```",
            documentation(node),
            f"Built in @{chapter}.",
        ]
        if lines := "\n".join(methods(node, known, True).values()):
            parts += ["**Methods**", lines]
        page += "\n" + "\n\n".join([*parts, "**Example**", f"```python\n{example}\n```"]) + "\n"
    return page


def modules_page(known: dict[str, Entry]) -> str:
    page = dedent("""\
        # The chapters' modules {#sec-modules}

        Each chapter exports one module. An example here is a cell of that chapter, and may use its earlier variables.
        """)
    for path in chapters(ROOT):
        listed = [entry for entry in entries(path) if ast.get_docstring(entry.node)]
        page += f"\n## {listed[0].module}\n" if listed else ""
        for entry in listed:
            parts = [
                f"```python\n{signature(entry.node, known)}\n```",
                f"{documentation(entry.node)} See @{entry.chapter}.",
            ]
            parts.append("\n".join(methods(entry.node, known, False).values()))
            if entry.example:
                parts.append(f"::: {{{FOLDED}}}\n```python\n{entry.example}\n```\n:::")
            page += "\n" + "\n\n".join(parts) + "\n"
    return page


def write(folder: Path) -> None:
    known = {entry.node.name: entry for path in sorted(ROOT.glob("nbs/*.ipynb")) for entry in entries(path)}
    if missing := set(deepvis.__all__) - set(examples()):
        raise SystemExit(f"book/examples.py has no example for {missing}.")
    (folder / "reference.qmd").write_text(public_page(known), encoding="utf-8")
    (folder / "modules.qmd").write_text(modules_page(known), encoding="utf-8")
