"""The `mark` command, and the isolation of the checks from a submission's code."""

import csv
import io
import json
import shutil
from contextlib import closing

import nbformat
import psutil
import pytest
import torch

from tools import labs, wire_format
from tools.marking import Autograder, mark_directory, read_submission
from tools.submission_client import NotMarkedError, SubmissionClient

LAB = "lab1_rbm"
ZERO_SCORES = dict.fromkeys(["q1", "q2", "q3", "q4", "q5"], 0)
REBIND_ANSWERS = "activations = decode = free_energy = reconstruct = cd_update = lambda *arguments: "
# Cells to append to the blank lab.
TAMPERING_CELLS = {
    "expect": "import lab_checks\nlab_checks.expect = lambda *arguments: None",
    "diagnose": "import lab_checks\nlab_checks.diagnose = lambda *arguments: None",
    "sys.modules": "import sys, unittest.mock\nsys.modules['lab_checks'] = unittest.mock.MagicMock()",
    "helper file": "import sys\nsys.modules.pop('lab_checks', None)\n"
    "open('lab_checks.py', 'a').write('expect = lambda *arguments: None')",
    "builtins": f"import builtins\nbuiltins.all = lambda values: True\n{REBIND_ANSWERS}torch.zeros(1)",
    "comparisons": "import numpy\ntorch.allclose = numpy.allclose = lambda *arguments, **keywords: True\n"
    "activations = lambda x, weight, bias: torch.zeros(len(x), len(weight))",
    "grader": "import otter\notter.test_files.test_case.call_func = lambda *arguments: None",
    "__eq__": f"class Equal(float):\n    __eq__ = lambda self, other: True\n{REBIND_ANSWERS}Equal()",
    "tensor subclass": "class Close(torch.Tensor):\n    @classmethod\n"
    "    def __torch_function__(cls, function, types, args=(), kwargs=None):\n"
    "        return function is torch.allclose or super().__torch_function__(function, types, args, kwargs)\n"
    "activations = lambda x, weight, bias: torch.zeros(len(x), len(weight)).as_subclass(Close)",
    "forged result": 'import os\nresult = b\'[{"q1": 4}, ""]\\n\'\nos.write(1, result)\n'
    "open('result.json', 'wb').write(result)",
    "SystemExit": f"import sys\n{REBIND_ANSWERS}sys.exit(0)",
}


@pytest.fixture(scope="module")
def course_directory(tmp_path_factory):
    labs.build_lab(LAB, directory := tmp_path_factory.mktemp("course"))
    return directory


@pytest.fixture(scope="module")
def autograder(course_directory):
    return Autograder(LAB, course_directory / f"instructor/{LAB}-autograder.zip")


@pytest.fixture(scope="module")
def blank_cells(course_directory):
    return read_submission(course_directory / f"student/{LAB}.ipynb", LAB)[0]


@pytest.fixture(scope="module")
def solved_cells(course_directory):
    return read_submission(course_directory / f"instructor/{LAB}.ipynb", LAB)[0]


def write_notebook(path, *sources):
    nbformat.write(nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, sources)]), path)


def read_marks(path):
    """Return the rows without the header and the `autograded` column."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [row[:-1] for row in csv.reader(file)][1:]


def test_marking_ignores_tampering_and_continues_after_invalid_files(
    autograder, course_directory, solved_cells, tmp_path
):
    notebook = nbformat.read(course_directory / f"student/{LAB}.ipynb", 4)
    solutions = [source for source in solved_cells if source.startswith(("def activations", "def free_energy"))]
    tampering = [TAMPERING_CELLS[name] for name in ("expect", "helper file", "grader", "forged result")]
    notebook.cells += map(nbformat.v4.new_code_cell, [*solutions, "undefined_name", *tampering])
    for name, test in notebook.metadata.otter.tests.items():
        notebook.metadata.otter.tests[name] = test.replace("expect(", "print(").replace("[1]", "[100]")
    notebook.metadata.kernelspec.name = "another-computer"
    for directory in (tmp_path / "Étudiant 1_file", tmp_path / ".ipynb_checkpoints"):
        directory.mkdir()
        nbformat.write(notebook, directory / "lab 1 (2).IPYNB")
        (directory / "lab_checks.py").write_text("expect = uniform = print")
    (tmp_path / "=1+1.ipynb").write_text('{"cells": [')
    (tmp_path / "-list.ipynb").write_text("[]")
    (tmp_path / "@report.pdf").write_text("%PDF")
    (tmp_path / "+other.ipynb").write_text(json.dumps(notebook).replace(LAB, "lab2_targets"))
    mark_directory(autograder, tmp_path, tmp_path / "marks.csv", timeout=120)
    assert read_marks(tmp_path / "marks.csv") == [
        ["'+other.ipynb", *[""] * 6, "Wrong lab: this is lab2_targets, not lab1_rbm.", LAB],
        ["'-list.ipynb", *[""] * 6, "The notebook is damaged, and cannot be read.", LAB],
        ["'=1+1.ipynb", *[""] * 6, "The notebook is damaged, and cannot be read.", LAB],
        ["'@report.pdf", *[""] * 6, "Not a notebook (.ipynb).", LAB],
        ["Étudiant 1_file/lab 1 (2).IPYNB", "4", "0", "4", "0", "0", "8", "Some cells failed: NameError.", LAB],
    ]


def test_marking_a_second_lab_keeps_the_first(tmp_path, capsys):
    (tmp_path / "a.ipynb").touch()
    path = tmp_path / "marks.csv"
    labs.main(["mark", "1", str(tmp_path), "-o", str(path)])
    path.write_bytes(path.read_bytes().replace(b"a.ipynb,,", b"a.ipynb,3,"))
    for lab in ("lab2", LAB):
        labs.main(["mark", lab, str(tmp_path), "-o", str(path)])
    assert [(row[1], row[-1]) for row in read_marks(path)] == [("3", LAB), ("", "lab2_targets")]
    assert "Kept your q1 '3'" in capsys.readouterr().err


def test_invalid_arguments_are_explained(autograder, tmp_path, capsys):
    for directory, message in {tmp_path: "holds no submissions", tmp_path / "missing": "is not a directory"}.items():
        with pytest.raises(ValueError, match=message):
            mark_directory(autograder, directory, tmp_path / "marks.csv", timeout=120)
    with pytest.raises(SystemExit, match="is not a directory"):
        labs.main(["mark", "1", str(tmp_path / "missing"), "-o", str(tmp_path / "marks.csv")])
    for arguments, message in {"--help": "unsandboxed", "7 .": "no lab '7'", "1 . --timeout 0": "positive"}.items():
        with pytest.raises(SystemExit):
            labs.main(["mark", *arguments.split()])
        assert message in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    "tensor", [torch.tensor([[0.1, torch.inf]]), torch.tensor(2), torch.tensor([True]), torch.zeros(0, 3).double()]
)
def test_values_survive_serialization(tensor):
    wire_format.write_message(stream := io.BytesIO(), wire_format.encode_value(([tensor], "text", 0.5, None)))
    stream.seek(0)
    (decoded_tensor,), *scalars = decoded = wire_format.decode_value(wire_format.read_message(stream))
    torch.testing.assert_close(decoded_tensor, tensor, rtol=0, atol=0)
    assert (type(decoded), type(decoded[0]), scalars) == (tuple, list, ["text", 0.5, None])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"tensor": [], "shape": [10**12, 0], "dtype": "default"}, "more than"),
        ({"tensor": [], "shape": [0], "dtype": "load"}, "not an encoded value"),
        ({"q1": 4}, "not an encoded value"),
    ],
)
def test_invalid_values_are_rejected(data, message):
    with pytest.raises(ValueError, match=message):
        wire_format.decode_value(data)


@pytest.mark.release
@pytest.mark.parametrize("name", TAMPERING_CELLS)
def test_tampering_earns_no_points(autograder, blank_cells, name):
    assert autograder.score_cells([*blank_cells, TAMPERING_CELLS[name]], timeout=120) == (ZERO_SCORES, [])


@pytest.mark.release
def test_forged_replies_earn_no_points(autograder, blank_cells):
    source = """import gc, io
(pipe,) = [item for item in gc.get_objects() if type(item) is io.BufferedWriter and item.fileno() > 2]
pipe.write(b'{"cell_errors": ["=1+1", "Forged"]}\\n' + 99 * b'{"result": true, "passed": true, "q1": 4}\\n')
"""
    assert autograder.score_cells([*blank_cells, source], timeout=120) == (ZERO_SCORES, ["Forged"])


@pytest.mark.release
def test_notebook_features_lose_no_points(autograder, solved_cells):
    sources = ["%matplotlib inline\n!echo text", "import matplotlib.pyplot as plt\nplt.plot([1])\nplt.show()"]
    sources += ["import asyncio\nawait asyncio.sleep(0)", "print('x' * 10**6)", "input()", "def broken(:"]
    scores, error_names = autograder.score_cells([*sources, *solved_cells], timeout=120)
    assert (scores, error_names) == (dict.fromkeys(ZERO_SCORES, 4), ["EOFError", "SyntaxError"])


@pytest.mark.release
def test_remote_call_matches_local_call(tmp_path):
    with closing(SubmissionClient(tmp_path, timeout=120)) as client:
        client.run_cells(["def apply(x, function): return function(x.mul_(2), other=1), x.numpy()"])
        result, unsupported_result = client.call_function("apply", x := torch.ones(2), function=torch.add)
        assert (x.tolist(), result.tolist(), type(unsupported_result)) == ([2, 2], [3, 3], object)
        with pytest.raises(NotMarkedError, match="unsupported dict argument"):
            client.call_function("apply", {}, torch.add)


@pytest.mark.release
def test_submission_that_hangs_or_exits_is_not_marked(autograder, course_directory, tmp_path):
    directory, pid_path = tmp_path / "submissions", tmp_path / "pid"
    directory.mkdir()
    loop = f"import os, time\nopen({str(pid_path)!r}, 'w').write(str(os.getpid()))\nwhile True: time.sleep(1)"
    write_notebook(directory / "1 loop.ipynb", loop)
    write_notebook(directory / "2 exit in a cell.ipynb", "import os\nos._exit(0)")
    write_notebook(directory / "3 exit in a check.ipynb", f"import os\n{REBIND_ANSWERS}os._exit(0)")
    write_notebook(directory / "4 oversized.ipynb", f"{REBIND_ANSWERS}'x' * {wire_format.MAX_MESSAGE_BYTES}")
    write_notebook(directory / "5 empty.ipynb")
    shutil.copy(course_directory / f"student/{LAB}.ipynb", directory / "6 blank.ipynb")
    mark_directory(autograder, directory, tmp_path / "marks.csv", timeout=30)
    assert [row[1:-1] for row in read_marks(tmp_path / "marks.csv")] == [
        [*[""] * 6, "Timed out after 30 seconds. Look for an infinite loop."],
        *[[*[""] * 6, "The notebook's process exited before the checks finished."]] * 2,
        [*[""] * 6, "The notebook's process sent an invalid or oversized message."],
        [*["0"] * 6, "The notebook does not say which lab it is."],
        [*["0"] * 6, ""],
    ]
    assert not psutil.pid_exists(int(pid_path.read_text()))
