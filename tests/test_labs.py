import importlib
import json
import re
import sys
import zipfile
from itertools import pairwise

import nbformat
import pytest
import torch
from nbclient import NotebookClient
from otter.test_files import ExceptionTestFile

from tools import labs
from tools.marking import Autograder

# For each question: a piece of the solution, a typical mistake in its place, and words that the check must then say.
MISTAKES = {
    "lab1_rbm": {
        "q1": [
            (" + hidden_bias", "", "The bias is missing"),
            ("torch.sigmoid", "", "The sigmoid is missing"),
            ("x @ weight.T + hidden_bias", "-x @ weight.T - hidden_bias", "Wrong sign inside the sigmoid"),
            (" + hidden_bias)", ") + hidden_bias", "The bias belongs inside the sigmoid"),
            ("weight.T", "weight", "transpose"),
        ],
        "q2": [
            (" + visible_bias", "", "The bias is missing"),
            ("torch.sigmoid", "", "The sigmoid is missing"),
            (" + visible_bias)", ") + visible_bias", "The bias belongs inside the sigmoid"),
            ("@ weight", "@ weight.T", "transpose"),
        ],
        "q3": [
            ("-x @ visible_bias - ", "x @ visible_bias + ", "wrong sign"),
            ("-x @ visible_bias - ", "-", "The term with the visible bias is missing"),
            ("-x @ visible_bias", "x @ visible_bias", "The term with the visible bias has the wrong sign"),
            (" + hidden_bias", "", "The hidden bias is missing from the total input u"),
            ("sum(1)", "sum(0)", "Wrong axis"),
            ("F.softplus(x @ weight.T + hidden_bias)", "(x @ weight.T + hidden_bias).exp().log1p()", "overflows"),
        ],
        "q4": [
            ("noise < ", "", "The latent states are not sampled"),
            ("noise <", "noise >", "The comparison is the wrong way round"),
            ("noise <", "0.5 <", "The states are rounded, not drawn"),
            (".float()", "", ".float()"),
        ],
        "q5": [
            ("rate / len(x)", "-rate / len(x)", "Wrong sign"),
            ("rate / len(x)", "rate", "This is the sum over the batch"),
            ("rate / len(x)", "1 / len(x)", "The learning rate is missing"),
            ("z_model.T @", "z.T @", "The second term needs z_model, not z"),
            ("(x - x_model).sum(0)", "(x - x_model).sum(1)", "Wrong axis for the visible bias"),
        ],
    },
    "lab2_targets": {
        "q1": [
            (
                "return (ranks - 0.5) / z.shape[dim]",
                "return (z.argsort(1).argsort(1) + 0.5) / z.shape[1]",
                "Wrong axis",
            ),
            ("ranks - 0.5", "ranks", "The half is missing"),
            ("ranks - 0.5", "ranks - 1.5", "The ranks start at 0"),
            ("others < own", "others > own", "The order is reversed"),
            ("(ranks - 0.5)", "(z.argsort(dim=dim, stable=True).argsort(dim) + 0.5)", "Ties are broken by position"),
            ("z.shape[dim]", "len(z)", "wrong values"),
        ],
        "q2": [
            (" - 1", "", "The power is too large by 1"),
            ("(1 / mean - 1)", "mean", "The mean is not the power"),
            ("**", "*", "The ranks are multiplied"),
        ],
        "q3": [
            ("(z, 1), 0)", "(z, 0), 1)", "The axes are in the wrong order"),
            ("normalised_ranks(z, 1)", "z", "These are selective only"),
            ("normalised_ranks(normalised_ranks(z, 1), 0)", "normalised_ranks(z, 1)", "These are sparse only"),
            (", mean)", ", 0.5)", "These are still ranks"),
        ],
        "q4": [
            (
                "(1 - strength) * z + strength * targets",
                "strength * z + (1 - strength) * targets",
                "The blend is the wrong way round",
            ),
            ("(1 - strength) * z", "z", "The targets are added, not blended"),
            ("steered.T", "z.T", "This is plain CD"),
            ("z_model.T", "z_model.lerp(targets, strength).T", "Both phases are steered"),
            (" / len(x)", "", "This is the sum over the batch"),
        ],
        "q5": [
            ("torch.minimum(apart, size - apart)", "apart", "The ring does not wrap round"),
            (" / weights.sum(1, keepdim=True)", "", "The rows do not sum to 1"),
            ("(2 * width**2)", "width**2", "The 2 under the squared distance is missing"),
            ("width**2", "width", "The width is not squared"),
            ("-(distance**2)", "-distance", "wrong values"),
        ],
    },
    "lab3_deep": {
        "q1": [
            (" + bias", "", "The biases are missing"),
            ("torch.sigmoid(x @ weight.T + bias)", "x @ weight.T + bias", "The sigmoid is missing"),
            ("codes = []", "codes = [x]", "The list starts with the input"),
            ("return codes", "return x", "Only the top layer is returned"),
            ("weight.T", "weight", "transpose"),
        ],
        "q2": [
            ("data = torch.sigmoid", "torch.sigmoid", "Every layer learns from the raw data"),
            (
                "torch.sigmoid(data @ weight.T + bias)",
                "data @ weight.T + bias",
                "The codes that are passed up have no sigmoid",
            ),
            (".T + bias", ".T", "The codes that are passed up have no bias"),
        ],
        "q3": [
            ("return below", "return above", "The fraction is the wrong way round"),
            ("arange(2.0", "arange(1.0", "The input layer is included"),
            ("n_layers + 1", "n_layers", "The output layer is missing"),
            (" ** zeta", "", "The power zeta is missing"),
        ],
        "q4": [
            (
                "(1 - blend) * z + blend * target",
                "blend * z + (1 - blend) * target",
                "The blend is the wrong way round",
            ),
            ("(1 - blend) * z + blend * target", "target", "This is the target alone"),
            (" + visible_bias", "", "The bias is missing from the decoder"),
            ("torch.sigmoid", "", "The sigmoid is missing from the decoder"),
        ],
        "q5": [
            ("s_above - z_above", "z_above - s_above", "Wrong sign"),
            ("z * (1 - z) * ", "", "The slope of the sigmoid is missing"),
            ("s_above - z_above", "s_above", "The subtraction is missing"),
            ("z + ", "", "This is only the change"),
        ],
    },
    "lab4_bag": {
        "q1": [
            ("across, down", "down, across", "Wrong axis"),
            ("across, down", "-across, -down", "Wrong sign"),
            ("across, down", "across, -down", "The second result points up"),
            ("across, down", "across / 2, down / 2", "The differences are halved"),
            ("[1:-1, 2:] - image[1:-1, :-2]", "[:, 2:] - image[:, :-2]", "The top and bottom rows are still there"),
        ],
        "q2": [
            ("math.sqrt(2) * ", "", "The diagonals lack their factor, the square root of 2"),
            ("reach - shared - shared.roll(1, -1)", "reach", "The axes keep everything"),
            (" - shared.roll(1, -1)", "", "Each axis has two diagonals beside it"),
            ("across, down, -across, -down", "across, -down, -across, down", "The angles turn the wrong way"),
            (
                "torch.stack([straight, math.sqrt(2) * shared], dim=-1).flatten(-2)",
                "torch.cat([straight, math.sqrt(2) * shared], -1)",
                "The bins are out of order",
            ),
            (".relu()", "", "Negative values are kept"),
        ],
        "q3": [
            (".sum(", ".mean(", "This is the mean of each cell"),
            (
                "side, width // side, side, count).sum((1, 3))",
                "width // side, side, side, count).sum((2, 3))",
                "The cells are strips, not squares",
            ),
            (
                "height // side, side, width // side, side, count).sum((1, 3))",
                "side, height // side, side, width // side, count).sum((0, 2))",
                "Wrong axis",
            ),
        ],
        "q4": [
            ("softmax(1)", "softmax(0)", "Wrong axis"),
            ("-beta", "beta", "Wrong sign"),
            (" ** 2", "", "The distance is not squared"),
            ("-beta * ", "-", "Beta is missing"),
            ("scores.softmax(1)", "scores.exp() / scores.exp().sum(1, keepdim=True)", "NaN"),
        ],
        "q5": [
            ("amax", "mean", "This is average pooling"),
            ("level.flatten", "level.transpose(0, 1).flatten", "The cells go column by column"),
            ("in cells", "in cells[::-1]", "The levels are in the wrong order"),
            (
                "n, rows // n, n, columns // n, n_words).amax((1, 3))",
                "rows // n, n, columns // n, n, n_words).amax((0, 2))",
                "Wrong axis",
            ),
        ],
    },
    "lab5_dictionary": {
        "q1": [
            (".sqrt() -", " -", "The square root of the descriptor is missing"),
            (" - centre", "", "The centre is not subtracted"),
            ("dim=1", "dim=0", "Wrong axis"),
            ("math.sqrt(y.shape[1]) * ", "", "The rows have length 1"),
            ("y.shape[1]", "len(centre)", "D counts the directions that are kept, not the descriptor's entries"),
        ],
        "q2": [
            (" + bias", "", "The bias is missing"),
            ("amax(0)", "mean(0)", "This takes the mean of the products"),
            ("(x @ weight.T).amax(0)", "x.amax(0) @ weight.T", "The inputs are pooled too early"),
            ("torch.sigmoid", "", "The sigmoid is missing"),
            ("amax(0)", "amax(1)", "wrong axis"),
            ("amax(0)", "max(0)", "amax"),
        ],
        "q3": [
            ("training.mean", "signatures.mean", "The mean comes from the test images"),
            ("training.mean", "torch.cat([signatures, training]).mean", "The test images leak into the mean"),
            ("mean(0)", "mean()", "One mean serves all the words"),
            ("dim=1", "dim=0", "Wrong axis"),
            (
                "F.normalize(signatures - training.mean(0), dim=1)",
                "signatures - training.mean(0)",
                "The signatures are not scaled to length 1",
            ),
        ],
        "q4": [
            (
                "order[labels[order] == label]",
                "torch.where(labels == label)[0]",
                "The order is ignored, so every trial would be the same",
            ),
            ("order[labels[order] == label]", "order", "This takes n_train images in all"),
            ("labels[order] ==", "labels ==", "The labels are not shuffled with the images"),
            ("return chosen", "return ~chosen", "This marks the test images"),
        ],
        "q5": [
            ("[truth == label]", "", "This is the plain accuracy, in which large classes count for more"),
            ("[truth == label]", "[predicted == label]", "The images are grouped by their predicted class"),
            ("float(sum", "100 * float(sum", "This is a percentage"),
            ("truth.unique()", "range(truth.max() + 1)", "NaN"),
        ],
    },
    "lab6_pooling": {
        "q1": [
            ("softmax(0)", "softmax(1)", "Wrong axis"),
            (" + mask.log()[:, None]", "", "The mask is missing"),
            (
                " + mask.log()[:, None]).softmax(0)",
                ").softmax(0) * mask[:, None]",
                "The mask is missing from the denominator",
            ),
            ("mask.log()", "mask", "In the exponent, the mask needs a logarithm"),
            (
                "(beta * z + mask.log()[:, None]).softmax(0)",
                "(e := mask[:, None] * (beta * z).exp()) / e.sum(0)",
                "overflows",
            ),
        ],
        "q2": [
            (" - v**2", "", "A term is missing"),
            ("v**2", "v", "The pooled value is not squared"),
            ("(theta * z**2).sum(0) - v**2", "z.var(0, correction=0)", "The positions count equally"),
            ("(theta * z**2).sum(0) - v**2", "v**2 - (theta * z**2).sum(0)", "wrong sign"),
            ("sum(0)", "sum(1)", "wrong axis"),
        ],
        "q3": [
            (" / mask[:, None]", "", "This is the gradient for the mask's logarithm"),
            ("(z - v)", "z", "A term is missing"),
            ("(theta * z).sum(0)", "z.mean(0)", "The pooled value is a weighted sum, not the plain mean"),
            ("z - v", "v - z", "wrong sign"),
        ],
        "q4": [
            ("1 + beta * (z - v)", "1", "This is only the direct part"),
            ("1 + ", "", "The direct part is missing"),
            ("beta * ", "", "Beta is missing"),
            ("z - v", "v - z", "The part through the weights has the wrong sign"),
        ],
        "q5": [
            (" + 0.5", "", "The half is missing"),
            (") / 2)", "))", "The 2 under the squared distances is missing"),
            ("down[:, None] ** 2 + across**2", "down**2 + across[:, None] ** 2", "Wrong axis"),
        ],
    },
}
QUESTIONS = [(lab, question) for lab in MISTAKES for question in MISTAKES[lab]]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    out = tmp_path_factory.mktemp("course")
    (out / "slides").mkdir()
    (out / "slides/week1.html").write_text("kept")
    labs.main(["build", str(out)])
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(out / "student")
        yield out
    sys.modules.pop("lab_checks", None)


def read(built, copy, lab):
    return nbformat.read(built / copy / f"{lab}.ipynb", 4)


def answers(notebook):
    """The cell that a student fills in for each question: the one before its check."""
    checks = [(re.fullmatch(r'grader.check\("(.*)"\)', after.source), cell) for cell, after in pairwise(notebook.cells)]
    return {check[1]: cell for check, cell in checks if check}


class Question:
    """One question as it was built, with the solutions of the others in place."""

    def __init__(self, built, lab, name):
        solved, blank = read(built, "instructor", lab), read(built, "student", lab)
        self.solution, self.blank = answers(solved)[name].source, answers(blank)[name].source
        self.function, self.others = re.match(r"def (\w+)", self.blank)[1], {}
        imports = next(cell for cell in solved.cells if cell.source.count("from deepvis"))
        for cell in [imports, *answers(solved).values()]:
            exec(cell.source, self.others)
        self.public = ExceptionTestFile.from_string(blank.metadata.otter.tests[name])
        with zipfile.ZipFile(built / f"instructor/{lab}-autograder.zip") as archive:
            self.marked = ExceptionTestFile.from_string(archive.read(f"tests/{name}.py").decode())

    def run(self, source, **names):
        """What the student's check says, or None if it passes; and the points."""
        exec(source, names := self.others | names)
        self.public.run(names)
        self.marked.run(names)
        return None if self.public.passed_all else self.public.summary().split("AssertionError")[1], self.marked.score


@pytest.fixture(scope="module", params=QUESTIONS, ids="-".join)
def question(request, built):
    lab, name = request.param
    question = Question(built, lab, name)
    question.mistakes = MISTAKES[lab][name]
    return question


def test_the_solution_passes(question):
    assert question.run(question.solution) == (None, 4)


def test_the_blank_fails(question):
    message, points = question.run(question.blank)
    assert "still blank" in message
    assert points == 0


def test_typical_mistakes_are_named_and_earn_nothing(question):
    head, body = question.solution.split("# BEGIN SOLUTION")
    for right, wrong, advice in question.mistakes:
        assert right in body
        message, points = question.run(head + body.replace(right, wrong))
        assert advice in message
        assert points == 0, advice


def test_a_hard_coded_answer_earns_the_public_point_alone(question):
    remembered = {}

    def remember(*arguments):
        remembered[key(arguments)] = question.others[question.function](*arguments)
        return remembered[key(arguments)]

    def key(arguments):
        return str([argument for argument in arguments if not callable(argument)])

    def recite(*arguments):
        return remembered.get(key(arguments), next(iter(remembered.values())))

    question.public.run({question.function: remember})
    assert question.run("", **{question.function: recite}) == (None, 1)


@pytest.mark.parametrize("lab", labs.LABS)
def test_the_student_copy_holds_no_solution_and_no_hidden_test(built, lab):
    solved, blank = read(built, "instructor", lab), read(built, "student", lab)
    assert list(blank.metadata.otter.tests) == list(MISTAKES[lab])
    text = "\n".join([*(cell.source for cell in blank.cells), *blank.metadata.otter.tests.values()])
    assert not re.search(r"SOLUTION|HIDDEN|hidden=True|_hidden\(|uniform\(", text)
    assert not any(cell.get("outputs") for cell in blank.cells)
    for name in MISTAKES[lab]:
        head, body = answers(solved)[name].source.split("# BEGIN SOLUTION")
        assert answers(blank)[name].source == head + "..."
        assert max(map(str.strip, body.splitlines()), key=len) not in text
    (model_answer,) = re.findall(
        r"\[markdown\]\n# (.*)\n(?:# .*\n)*\n.*\n# # END SOLUTION", labs.LABS[lab].read_text("utf-8")
    )
    assert model_answer not in text
    assert any(model_answer in cell.source for cell in solved.cells)


def test_a_build_writes_the_two_copies_and_leaves_the_rest(built):
    files = {copy: {path.name for path in (built / copy).glob("*.*")} for copy in ("student", "instructor")}
    assert files["student"] == {"lab_checks.py", *(f"{lab}.ipynb" for lab in MISTAKES)}
    assert files["instructor"] == files["student"] | {f"{lab}-autograder.zip" for lab in MISTAKES}
    assert (built / "slides/week1.html").read_text() == "kept"


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (None, "not defined"),
        (lambda x: x + None, "earlier questions"),
        (lambda x: eval("misspelt"), "spelling"),
        (lambda x: (2 * x).numpy(), "should give a tensor"),
        (lambda x: x.mul_(2), "changes one of its arguments"),
        (lambda x: 2 * x[None], r"shape \(1, 2\), not \(2,\)"),
        (lambda x: (x, x), "gives 2 results"),
        (lambda x: 1 / 0, "ZeroDivisionError"),
        (lambda x: torch.ones(2), r"x = \[1.0, 2.0\]\nWanted: \[2.0, 4.0\]\nYours:  \[1.0, 1.0\]"),
    ],
)
def test_mistakes_that_any_question_can_meet(built, function, advice):
    with pytest.raises(AssertionError, match=advice):
        importlib.import_module("lab_checks").expect(function, {"x": [1.0, 2.0]}, [2.0, 4.0])


@pytest.mark.release
@pytest.mark.parametrize("lab", labs.LABS)
def test_solved_notebook_runs_and_passes_its_own_checks(built, lab):
    notebook = read(built, "instructor", lab)
    NotebookClient(notebook, resources={"metadata": {"path": built / "instructor"}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert json.dumps(outputs).count("All test cases passed") == 5
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any(output.get("name") == "stderr" for output in outputs)


@pytest.mark.release
@pytest.mark.parametrize("lab", labs.LABS)
def test_marking_gives_full_marks_to_solutions_only(built, tmp_path, lab):
    notebook = read(built, "instructor", lab)
    for question, cell in answers(notebook).items():
        head, body = cell.source.split("# BEGIN SOLUTION")
        cell.source = head + body.replace(*MISTAKES[lab][question][0][:2])
    nbformat.write(notebook, tmp_path / "incorrect.ipynb")
    autograder = Autograder(lab, built / f"instructor/{lab}-autograder.zip")
    for path, points in {
        built / f"instructor/{lab}.ipynb": 4,
        built / f"student/{lab}.ipynb": 0,
        tmp_path / "incorrect.ipynb": 0,
    }.items():
        assert autograder.mark_submission(path, timeout=120) == (dict.fromkeys(MISTAKES[lab], points), "")
