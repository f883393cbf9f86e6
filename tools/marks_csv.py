"""Merge marks into a CSV file without changing any cell that the lecturer edited."""

import csv
import io
import json
import math
import os
import re
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

from deepvis.cli import as_text, is_taken
from deepvis.toolbox.saving import write_atomically

# Holds the values last written to the row, as a query string. A cell that differs from it has been edited.
BASELINE_COLUMN = "autograded"


def parse_number(cell: str) -> float | None:
    """Parse a finite number with a decimal point or a decimal comma. Return None for other text."""
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def detect_encoding(content: bytes) -> str:
    """Return an encoding with which `content` survives decoding and encoding under `surrogateescape`."""
    if not (encoding := json.detect_encoding(content)).startswith("utf-8"):
        return encoding
    # The byte-order mark identifies UTF-8 to spreadsheets. Other code pages pass through cp1252 byte for byte.
    is_utf8 = encoding == "utf-8-sig" or content.decode(errors="ignore").encode() == content
    return "utf-8-sig" if is_utf8 else "cp1252"


def parse_table(text: str) -> tuple[list[list[str]], int, str]:
    """Return the rows of `text`, the index of the header row, and the delimiter."""
    reason = "no row has the columns 'submission' and 'total'"
    for delimiter in ",;\t|":
        rows, header_index = [], None
        try:
            for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True):
                if header_index is None and {"submission", "total"} <= {cell.strip().lower() for cell in row}:
                    header_index = len(rows)
                rows.append(row)
        except csv.Error as error:
            if header_index is not None:
                reason = f"row {len(rows) + 1} has invalid quoting ({error})"
        else:
            if header_index is not None:
                return rows, header_index, delimiter
    raise ValueError(reason)


class MarksSheet:
    """The marks file at `path`, which need not exist, with a score column for each name in `questions`."""

    def __init__(self, path: Path, questions: Sequence[str]):
        self.path, self.questions = path, questions
        self.original_content = self.read_content()
        if path.exists() and not os.access(path, os.W_OK):
            raise ValueError(f"{path} is read-only.")
        column_names = ["submission", *questions, "total", "note", "lab", BASELINE_COLUMN]
        self.encoding = detect_encoding(self.original_content)
        try:
            text = self.original_content.decode(self.encoding, "surrogateescape")
            self.rows, header_index, self.delimiter = parse_table(text if text.strip() else ",".join(column_names))
        except ValueError as error:
            raise ValueError(f"{path} is not a marks file: {error}. Correct it, or choose another --output.") from None

        header = self.rows[header_index]
        self.data_rows = self.rows[header_index + 1 :]
        # New columns go after the longest row, whose last cells may have no heading.
        header += [""] * (max(map(len, self.rows)) - len(header))
        headings = [cell.strip().lower() for cell in header]
        for name in column_names:
            if headings.count(name.lower()) > 1:
                raise ValueError(f"{path} has more than one column named {name!r}. Rename the one that you added.")
            if name.lower() not in headings:
                header.append(name)
                headings.append(name.lower())
        self.columns = {name: headings.index(name.lower()) for name in column_names}
        self.column_count = len(header)
        for row in filter(None, self.data_rows):
            row += [""] * (self.column_count - len(row))
        self.unmatched_rows = [row for row in self.data_rows if row]
        has_decimal_comma = any(re.fullmatch(r" *\d+,\d+ *", cell) for row in self.data_rows for cell in row)
        self.decimal_separator = "," if has_decimal_comma else "."

    def read_content(self) -> bytes:
        return self.path.read_bytes() if is_taken(self.path) else b""

    def format_number(self, number: float) -> str:
        return f"{number:g}".replace(".", self.decimal_separator)

    def format_text(self, text: str) -> str:
        """Escape a leading formula character, and the characters that the file's encoding lacks."""
        return as_text(text).encode(self.encoding, "backslashreplace").decode(self.encoding)

    def get_baseline(self, row: list[str], lab: str, submission: str) -> dict[str, str]:
        """Return the values last written to `row`, or none if they were copied from another row."""
        baseline = dict(parse_qsl(row[self.columns[BASELINE_COLUMN]].strip(), errors="surrogatepass"))
        return baseline if (baseline.get("lab"), baseline.get("submission")) == (lab, submission) else {}

    def match_row(self, lab: str, submission: str) -> list[str]:
        """Return the row of `submission` in `lab`, appending one if there is none. No row is returned twice."""
        name = self.format_text(submission)
        lab_rows = [row for row in self.unmatched_rows if row[self.columns["lab"]].strip() == lab]
        spellings = (name.strip(), submission.strip())
        matches = [row for row in lab_rows if row[self.columns["submission"]].strip() in spellings]
        if not submission.isascii():  # a spreadsheet may have re-encoded the name, or replaced characters by "?"
            matches += [row for row in lab_rows if self.get_baseline(row, lab, submission)]
        if matches:
            row = matches[0]
            self.unmatched_rows = [other for other in self.unmatched_rows if other is not row]
            if row[self.columns["submission"]] == submission:  # a spreadsheet may have dropped the escape
                row[self.columns["submission"]] = name
        else:
            row = [""] * self.column_count
            row[self.columns["submission"]], row[self.columns["lab"]] = name, lab
            self.rows.append(row)
        return row

    def merge_marks(self, lab: str, submission: str, scores: Mapping[str, float], note: str) -> dict[str, str]:
        """Update the row of `submission` in `lab`. `scores` maps questions to points, and is empty if unmarked.

        Returns the edited cells that were kept in place of a different value, by column name.
        """
        row = self.match_row(lab, submission)
        baseline = {"lab": lab, "submission": submission} | self.get_baseline(row, lab, submission)
        kept_cells = {}

        def is_equal(first: str, second: str) -> bool:
            return first == second or (parse_number(first) is not None and parse_number(first) == parse_number(second))

        def merge_cell(column: str, value: str) -> str:
            cell = row[self.columns[column]].strip()
            if not cell or is_equal(cell, baseline.get(column, "")):
                row[self.columns[column]] = baseline[column] = value
                return value
            if not is_equal(cell, value):
                kept_cells[column] = cell
            return cell

        cells = [merge_cell(name, self.format_number(scores[name]) if scores else "") for name in self.questions]
        points = [parse_number(cell) for cell in cells if cell]
        merge_cell("total", self.format_number(sum(points)) if points and None not in points else "")
        merge_cell("note", self.format_text(note))
        baseline_cell = row[self.columns[BASELINE_COLUMN]].strip()
        if not baseline_cell or re.fullmatch(r"lab=[\w.~%+&=-]+", baseline_cell):
            row[self.columns[BASELINE_COLUMN]] = urlencode(baseline, errors="surrogatepass")
        return kept_cells

    def count_unlabeled_rows(self) -> int:
        """Count the rows that name a notebook but no lab, and so are never updated."""
        return sum(
            row[self.columns["submission"]].strip().lower().endswith(".ipynb") and not row[self.columns["lab"]].strip()
            for row in self.unmatched_rows
        )

    def save(self) -> None:
        """Replace the file atomically. If it changed after it was read, write a copy and raise ValueError."""
        csv.writer(buffer := io.StringIO(), delimiter=self.delimiter).writerows(self.rows)
        content = buffer.getvalue().encode(self.encoding, "surrogateescape")
        if self.read_content() != self.original_content:
            copy_path = self.path.with_stem(f"{self.path.stem}-{uuid.uuid4().hex[:8]}")
            write_atomically(copy_path, content)
            raise ValueError(
                f"{self.path} changed during marking and was not replaced. {copy_path} has its earlier content and the "
                "new marks. If you did not change it, a submission did: use the copy."
            )
        write_atomically(self.path, content)
