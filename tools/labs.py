"""Build the labs, or mark a directory of submissions: `python -m tools.labs build|mark`."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import jupytext
import nbformat

from tools.marking import Autograder, mark_directory

ROOT = Path(__file__).resolve().parents[1]
SOURCES = ROOT / "course/labs"
LABS = {path.stem: path for path in sorted(SOURCES.glob("lab[0-9]*.py"))}
HELPER = SOURCES / "lab_checks.py"
KERNEL = {"name": "python3", "display_name": "Python 3 (ipykernel)", "language": "python"}
CONFIG = """\
# ASSIGNMENT CONFIG
name: {name}
files: [{helper}]
tests: {{ok_format: false}}
show_question_points: true
export_cell: false
generate: true
"""
INSTRUCTIONS = f"""\
**How to work.** Replace each `...` with a few lines of PyTorch, run the cell, and then run the check under it. A check
that fails names the likely mistake. The library has its own versions of these functions: write yours without them.
Marking also tries other sizes and values, so keep your answers general.

Keep this notebook's name, and keep `{HELPER.name}` beside it. When you have finished, restart the kernel, run all the
cells, save, and hand in the notebook alone."""


def master(name: str) -> nbformat.NotebookNode:
    """The source as the notebook that `otter assign` reads, with the settings and instructions that all labs share."""
    title, *cells = jupytext.read(LABS[name], fmt="py:percent").cells
    config = nbformat.v4.new_raw_cell(CONFIG.format(name=name, helper=HELPER.name))
    cells = [config, title, nbformat.v4.new_markdown_cell(INSTRUCTIONS), *cells]
    return nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": KERNEL})


def build_lab(name: str, out: Path) -> Path:
    """Write one lab into `out`/student and `out`/instructor, and return the path of its autograder."""
    from otter.assign import main as assign

    # Otter empties the folders that it writes to, so it gets some of its own.
    with tempfile.TemporaryDirectory() as temporary:
        scratch, notebook = Path(temporary).resolve(), f"{name}.ipynb"
        nbformat.write(master(name), scratch / notebook)
        shutil.copy(HELPER, scratch)
        assign(str(scratch / notebook), str(scratch / "built"), no_pdfs=True, no_run_tests=True)
        for theirs, ours in {"student": "student", "autograder": "instructor"}.items():
            (out / ours).mkdir(parents=True, exist_ok=True)
            for file in (notebook, HELPER.name):
                shutil.copyfile(scratch / "built" / theirs / file, out / ours / file)
        (archive,) = scratch.glob("built/autograder/*.zip")
        return Path(shutil.copyfile(archive, out / "instructor" / f"{name}-autograder.zip"))


def build(out: Path) -> None:
    for name in LABS:
        build_lab(name, out)
    print(f"Wrote {len(LABS)} labs. Hand out {out / 'student'}, and keep {out / 'instructor'} to yourself.")


def load_autograder(name: str) -> Autograder:
    """Build the checks of the lab `name`. The built solutions are deleted before any submission runs."""
    with tempfile.TemporaryDirectory() as directory:
        return Autograder(name, build_lab(name, Path(directory)))


def lab_name(text: str) -> str:
    """The lab that `1`, `lab1` or `lab1_rbm` stands for."""
    for name in LABS:
        short = name.split("_")[0]
        if Path(text).stem in (name, short, short.removeprefix("lab")):
            return name
    raise argparse.ArgumentTypeError(f"there is no lab {text!r}. Give its number, or one of: {', '.join(LABS)}")


def seconds(text: str) -> float:
    if not 0 < float(text) <= 86_400:
        raise argparse.ArgumentTypeError("give a positive number of seconds, a day at most")
    return float(text)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.labs", description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    building = actions.add_parser("build", help="write the students' copy and the instructor's")
    building.add_argument("out", nargs="?", type=Path, default=ROOT / "build/course", help="default: build/course")
    marking = actions.add_parser(
        "mark",
        help="mark a directory of notebooks; this runs the students' code, unsandboxed",
        description="Mark the coding questions of every notebook under a directory. This runs the "
        "students' code unsandboxed, with your files and your rights: use a spare account or a virtual machine.",
    )
    marking.add_argument("lab", type=lab_name, help="its number or its name")
    marking.add_argument("directory", type=Path, help="the submissions")
    marking.add_argument(
        "-o", "--output", type=Path, default=Path("marks.csv"), help="the CSV to create or update; default: marks.csv"
    )
    marking.add_argument("--timeout", type=seconds, default=120, help="seconds for each submission; default: 120")
    arguments = parser.parse_args(argv)
    try:
        if arguments.action == "build":
            build(arguments.out)
        else:
            mark_directory(load_autograder(arguments.lab), arguments.directory, arguments.output, arguments.timeout)
    except (OSError, ValueError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
