"""Mark a directory of notebooks. `tools.labs` is the command.

The checks run in this process, and each submission runs in a subprocess that returns only data.
"""

import inspect
import json
import sys
import tempfile
import zipfile
from contextlib import closing
from functools import partial
from pathlib import Path
from types import ModuleType

from tools.marks_csv import MarksSheet
from tools.submission_client import NotMarkedError, SubmissionClient

Scores = dict[str, float]


class Autograder:
    """The checks of `lab`, read into memory from the otter archive at `archive_path` before any submission runs."""

    def __init__(self, lab: str, archive_path: Path):
        from otter.test_files import ExceptionTestFile

        with zipfile.ZipFile(archive_path) as archive:
            names = sorted(name for name in archive.namelist() if Path(name).match("tests/*.py"))
            self.checks = {
                Path(name).stem: ExceptionTestFile.from_string(archive.read(name).decode()) for name in names
            }
            self.lab, self.helper_source = lab, archive.read("files/lab_checks.py")
        sys.modules["lab_checks"] = helper = ModuleType("lab_checks")
        exec(self.helper_source, vars(helper))

    def score_cells(self, sources: list[str], timeout: float) -> tuple[Scores, list[str]]:
        """Run the code cells in `sources`. Return each question's points, and the exceptions that the cells raised."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            Path(directory, "lab_checks.py").write_bytes(self.helper_source)  # a notebook may import it
            with closing(SubmissionClient(Path(directory), timeout)) as client:
                error_names = client.run_cells(sources)
                for check in self.checks.values():
                    # A test's parameters name the notebook's functions.
                    signatures = [inspect.signature(case.body.test_func) for case in check.test_cases]
                    names = {name for signature in signatures for name in signature.parameters}
                    check.run({name: partial(client.call_function, name) for name in names})
        return {question: check.score for question, check in self.checks.items()}, error_names

    def mark_submission(self, path: Path, timeout: float) -> tuple[Scores, str]:
        """Return each question's points, or none if the file at `path` cannot be marked, and a note."""
        try:
            sources, note = read_submission(path, self.lab)
            scores, error_names = self.score_cells(sources, timeout)
        except NotMarkedError as error:
            return {}, str(error)
        return scores, f"{note} Some cells failed: {', '.join(error_names)}.".strip() if error_names else note


def find_submissions(directory: Path, output_path: Path) -> list[Path]:
    """List the files under `directory`, except `output_path`, lab_checks.py, and hidden and cache files."""
    if not directory.is_dir():
        raise ValueError(f"{directory} is not a directory.")
    return [
        path
        for path in sorted(directory.rglob("*"))
        if path.is_file()
        and path.resolve() != output_path.resolve()
        and path.name != "lab_checks.py"
        and not any(part.startswith((".", "__MACOSX", "__pycache__")) for part in path.relative_to(directory).parts)
    ]


def read_submission(path: Path, lab: str) -> tuple[list[str], str]:
    """Return the sources of the notebook's code cells, and a note. Its tests and outputs are ignored."""
    if path.suffix.lower() != ".ipynb":
        raise NotMarkedError("Not a notebook (.ipynb).")
    try:
        content = json.loads(path.read_bytes())
        declared_lab = content.get("metadata", {}).get("otter", {}).get("assignment_name")
        sources = [
            "".join(cell["source"])
            for cell in content["cells"]
            if cell["cell_type"] == "code" and "otter_ignore" not in cell.get("metadata", {}).get("tags", [])
        ]
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise NotMarkedError("The notebook is damaged, and cannot be read.") from error
    if declared_lab not in (lab, None):
        raise NotMarkedError(f"Wrong lab: this is {declared_lab!s:.100}, not {lab}.")
    return sources, "" if declared_lab else "The notebook does not say which lab it is."


def mark_directory(autograder: Autograder, directory: Path, output_path: Path, timeout: float) -> None:
    """Merge a row for each submission in `directory` into `output_path`, allowing each `timeout` seconds."""
    sheet = MarksSheet(output_path, list(autograder.checks))
    if not (paths := find_submissions(directory, output_path)):
        raise ValueError(f"{directory} holds no submissions.")
    marked_count = 0
    for index, path in enumerate(paths, 1):
        name = path.relative_to(directory).as_posix()
        scores, note = autograder.mark_submission(path, timeout)
        kept_cells = sheet.merge_marks(autograder.lab, name, scores, note)
        marked_count += bool(scores)
        total = f"{sum(scores.values()):g}" if scores else "not marked"
        progress = f"{index}/{len(paths)} {name}: {total}. {note}".rstrip()
        for column, cell in kept_cells.items():
            progress += f" Kept your {column} {cell!r}" + (f" over {scores[column]:g}." if column in scores else ".")
        print("".join(character if character.isprintable() else "?" for character in progress), file=sys.stderr)
    sheet.save()
    print(f"Marked {marked_count} of {len(paths)} into {output_path}. The written question is yours to mark.")
    if row_count := sheet.count_unlabeled_rows():
        print(f"Rows with an empty 'lab' cell were kept unchanged: {row_count}.")
