"""Merging marks into a CSV file keeps every cell that the lecturer edited."""

import csv
import io
import os

import pytest

from tools.marks_csv import MarksSheet


@pytest.fixture
def path(tmp_path):
    return tmp_path / "marks.csv"


def merge_marks(path, points_by_name, lab="lab1", note=""):
    sheet = MarksSheet(path, ["q1", "q2"])
    kept_cells = [
        sheet.merge_marks(lab, name, dict(zip(["q1", "q2"], points, strict=False)), note)
        for name, points in points_by_name.items()
    ]
    sheet.save()
    return kept_cells


def read_rows(path, encoding="utf-8-sig", delimiter=","):
    return list(csv.reader(io.StringIO(path.read_bytes().decode(encoding), newline=""), delimiter=delimiter))


def write_rows(path, rows, encoding="utf-8-sig", **dialect):
    with path.open("w", encoding=encoding, errors="replace", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)


def edit_cells(path, row_index, **cells):
    rows = read_rows(path)
    for column, cell in cells.items():
        rows[row_index][rows[0].index(column)] = cell
    write_rows(path, rows)


def test_another_lab_adds_rows_and_changes_none(path):
    merge_marks(path, {"a.ipynb": (4, 1)})
    edit_cells(path, 1, q2="3", note="appeal upheld")
    original_content = path.read_bytes()
    merge_marks(path, {"a.ipynb": (0, 4)}, lab="lab2")
    assert path.read_bytes().startswith(original_content)
    assert [row[:6] for row in read_rows(path)] == [
        ["submission", "q1", "q2", "total", "note", "lab"],
        ["a.ipynb", "4", "3", "5", "appeal upheld", "lab1"],
        ["a.ipynb", "0", "4", "4", "", "lab2"],
    ]


def test_remarking_updates_only_unedited_cells(path):
    merge_marks(path, dict.fromkeys(["a.ipynb", "b.ipynb", "c.ipynb", "absent.ipynb"], (1, 1)), note="old")
    edit_cells(path, 1, q1="2.5", note=" late ")
    edit_cells(path, 2, total="=B3+C3-1")
    edit_cells(path, 3, q1="excused", autograded="checked")
    kept_cells = merge_marks(path, dict.fromkeys(["a.ipynb", "b.ipynb", "c.ipynb", "late.ipynb"], (4, 4)))
    assert kept_cells[:2] == [{"q1": "2.5", "note": "late"}, {"total": "=B3+C3-1"}]
    assert [row[:5] for row in read_rows(path)[1:]] == [
        ["a.ipynb", "2.5", "4", "6.5", " late "],
        ["b.ipynb", "4", "4", "=B3+C3-1", ""],
        ["c.ipynb", "excused", "1", "2", "old"],
        ["absent.ipynb", "1", "1", "2", "old"],
        ["late.ipynb", "4", "4", "8", ""],
    ]
    assert read_rows(path)[3][6] == "checked"


def test_edited_cell_is_kept_until_it_is_cleared(path):
    merge_marks(path, {"a.ipynb": (0, 0)})
    edit_cells(path, 1, q1="4")
    for points in [(4, 0), (1, 0), ()]:  # equal to the edit, different, and not marked
        merge_marks(path, {"a.ipynb": points})
        assert read_rows(path)[1][1] == "4"
    edit_cells(path, 1, q1="")
    merge_marks(path, {"a.ipynb": (1, 0)})
    assert read_rows(path)[1][1:4] == ["1", "0", "1"]


@pytest.mark.parametrize(("cell", "total"), [("2.5E+00", "6.5"), (" 2,5", "6,5"), ("excused", ""), ("NaN", "")])
def test_total_includes_edited_marks(path, cell, total):
    merge_marks(path, {"a.ipynb": (0, 0)})
    edit_cells(path, 1, q1=cell)
    merge_marks(path, {"a.ipynb": (0, 4)})
    assert read_rows(path)[1][1:4] == [cell, "4", total]


def test_copied_row_counts_as_edited(path):
    merge_marks(path, {"a.ipynb": (4, 4)})
    edit_cells(path, 1, submission="b.ipynb")
    merge_marks(path, {"b.ipynb": (0, 0)})
    assert read_rows(path)[1][:4] == ["b.ipynb", "4", "4", "8"]


def test_added_and_reordered_rows_and_columns_are_kept(path):
    merge_marks(path, {"a.ipynb": (1, 1), "b.ipynb": (1, 1)})
    header, first, second = (row[::-1] for row in read_rows(path))
    rows = [["Autumn term"], [], ["written", *header], ["5", *second, 'said "hi",\nleft'], [], ["007", *first]]
    write_rows(path, [*rows, ["=AVERAGE(A4:A6)"]])
    merge_marks(path, {"a.ipynb": (4, 1), "b.ipynb": (1, 1)})
    rows[2].append("")
    actual_rows = read_rows(path)
    assert actual_rows[:5] == rows[:5]
    assert actual_rows[5][:1] + actual_rows[5][2:] == ["007", "lab1", "", "5", "1", "4", "a.ipynb", ""]
    assert actual_rows[6:] == [["=AVERAGE(A4:A6)", *[""] * 8]]


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
@pytest.mark.parametrize(
    ("encoding", "comment"),
    [
        ("utf-8", "très bien"),
        ("utf-8-sig", "très bien"),
        ("utf-16", "très bien"),
        ("cp1252", "très bien, 5 €"),
        ("mac-roman", "Åçè"),
        ("cp1251", "хорошо"),
        ("shift-jis", "良い、表"),
    ],
)
def test_resaved_file_keeps_its_text_and_format(path, encoding, comment, delimiter):
    names = ["Zoë.ipynb", "李.ipynb"]
    merge_marks(path, dict.fromkeys(names, (1, 1)))
    edit_cells(path, 1, q1="2,5", q2="1,00", note=comment)
    write_rows(path, read_rows(path), encoding, delimiter=delimiter, lineterminator="\n", quoting=csv.QUOTE_ALL)
    merge_marks(path, dict.fromkeys([*names, "new.ipynb"], (4, 4)))
    rows = read_rows(path, encoding, delimiter)
    assert [row[1:5] for row in rows[1:]] == [["2,5", "4", "6,5", comment], ["4", "4", "8", ""], ["4", "4", "8", ""]]


def test_rows_without_a_lab_column_are_never_updated(path):
    write_rows(path, [["submission", "q1", "q2", "total", "note"], ["a.ipynb", "4", "3", "7", "", "no heading"]])
    assert MarksSheet(path, ["q1", "q2"]).count_unlabeled_rows() == 1
    merge_marks(path, {"a.ipynb": (0, 0)})
    assert [row[:7] for row in read_rows(path)] == [
        ["submission", "q1", "q2", "total", "note", "", "lab"],
        ["a.ipynb", "4", "3", "7", "", "no heading", ""],
        ["a.ipynb", "0", "0", "0", "", "", "lab1"],
    ]


def test_names_and_notes_stay_text(path):
    points_by_name = dict.fromkeys(["=1+1.ipynb", ' a,"b"\r.ipynb', "\udce9.ipynb"], (1, 1))
    merge_marks(path, points_by_name, note="@SUM(A1)")
    edit_cells(path, 1, submission="=1+1.ipynb")
    merge_marks(path, points_by_name, note="-1+1")
    assert [(row[0], row[4]) for row in read_rows(path)[1:]] == [
        (name, "'-1+1") for name in ["'=1+1.ipynb", ' a,"b"\r.ipynb', r"\udce9.ipynb"]
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"name,grade\n", "no row has the columns"),
        (b"PK\x03\x04\xff\x00", "no row has the columns"),
        (b'submission,total\n"a.ipynb,4\nb.ipynb,4\n', "row 2 has invalid quoting"),
        (b"submission,total,Total\n", "more than one column named 'total'"),
    ],
)
def test_unrecognized_file_is_refused(path, content, message):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=message):
        merge_marks(path, {"a.ipynb": (4, 4)})
    assert path.read_bytes() == content


def test_file_modified_during_marking_is_not_replaced(path):
    merge_marks(path, {"a.ipynb": (1, 1)})
    sheet = MarksSheet(path, ["q1", "q2"])
    sheet.merge_marks("lab1", "a.ipynb", {"q1": 4, "q2": 1}, "")
    edit_cells(path, 1, q2="3")
    with pytest.raises(ValueError, match="changed during marking"):
        sheet.save()
    (copy_path,) = path.parent.glob("marks-*.csv")
    assert read_rows(path)[1][1:3] == ["1", "3"]
    assert read_rows(copy_path)[1][1:3] == ["4", "1"]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_interrupted_write_leaves_the_file_intact(path, monkeypatch, error):
    def raise_error(_):
        raise error

    merge_marks(path, {"a.ipynb": (1, 1)})
    original_content = path.read_bytes()
    monkeypatch.setattr(os, "fsync", raise_error)
    with pytest.raises(type(error)):
        merge_marks(path, {"a.ipynb": (4, 4)})
    assert path.read_bytes() == original_content
    assert list(path.parent.iterdir()) == [path]
