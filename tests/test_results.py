import json
import re

import numpy as np
import pytest

from tools import results
from tools.sources import ROOT

THESIS_GRID_ROW = "One layer, SIFT, on the thesis's grid"
VERDICT_PATTERN = re.compile(r"matched|beaten|not reproduced")


@pytest.fixture(scope="module")
def pages():
    return results.render_pages()


def load_trials(experiment, **settings):
    """Read a record directly, so that the expected values do not depend on the code under test."""
    trials = json.loads((ROOT / f"results/{experiment}.json").read_text(encoding="utf-8"))["trials"]
    return [trial for trial in trials if settings.items() <= trial["settings"].items()]


def format_mean_accuracy(experiment, **settings):
    (trial,) = load_trials(experiment, **settings)
    return f"{np.mean(trial['scores']['accuracies']):.1f}"


def get_section(pages, heading):
    return re.search(rf"^#+ {re.escape(heading)}\n(.*?)(?=^#|\Z)", pages["docs/results.md"], re.S | re.M)[1]


def get_row_cells(text, first_cell):
    (row,) = (line for line in text.splitlines() if line.startswith(f"| {first_cell} |"))
    return [cell.strip() for cell in row.split("|")[2:-1]]


def test_committed_pages_match_the_records(pages):
    for path, text in pages.items():
        assert (ROOT / path).read_text(encoding="utf-8") == text, "run `make results`"


def test_readme_repeats_the_generated_headlines(pages):
    _, headlines = pages["book/_headlines.md"].split("-->\n")
    assert headlines in (ROOT / "README.md").read_text(encoding="utf-8"), "copy book/_headlines.md into README.md"


@pytest.mark.parametrize(
    ("accuracies", "undertrained", "expected"),
    [
        ([86, 87], False, "beaten"),
        (86.1, False, "not settled"),
        (85.1, False, "matched"),
        (83.1, False, "matched"),
        (83.0, False, "not settled"),
        (82.1, False, "not settled"),
        (82.0, False, "not reproduced"),
        (60.0, True, "not settled"),
        (84.0, True, "matched"),
    ],
)
def test_judge_accuracy(accuracies, undertrained, expected):
    assert results.judge_accuracy(accuracies, 84.1, undertrained) == expected


@pytest.mark.parametrize(
    ("error", "reported", "expected"),
    [
        (0.6, 1.0, "beaten"),
        (1.03, 0.91, "matched"),
        (1.15, 1.0, "not settled"),
        (2.65, 2.5, "matched"),  # the same gap as above, with a larger standard error
        (2.05, 1.25, "not reproduced"),
    ],
)
def test_judge_mnist_error(error, reported, expected):
    assert results.judge_mnist_error(error, reported) == expected


def test_mnist_standard_error_matches_simulated_error_counts():
    counts = np.random.default_rng(0).binomial(10_000, [0.01, 0.02], (20_000, 2))
    assert results.compute_mnist_standard_error(1, 2) == pytest.approx(np.diff(counts).std() / 100, rel=0.03)


@pytest.mark.parametrize(
    ("holds", "undertrained", "expected"),
    [(True, False, "matched"), (True, True, "matched"), (False, False, "not reproduced"), (False, True, "not settled")],
)
def test_judge_claim(holds, undertrained, expected):
    assert results.judge_claim(holds, undertrained) == expected


@pytest.mark.parametrize(
    ("effects", "undertrained", "expected"),
    [
        ([7, 2.5], False, "supported"),
        ([7, 0.5], False, "not settled"),
        (-0.5, False, "not settled"),
        ([7, -2], False, "not supported"),
        (-2, True, "not settled"),
    ],
)
def test_judge_trend(effects, undertrained, expected):
    assert results.judge_trend(effects, undertrained=undertrained) == expected


@pytest.mark.parametrize(
    "heading",
    [
        "Headline figures",
        "The colour map",
        "Our deep networks",
        "Our visual codes",
        "The other claims of section 5.5",
        "Learned pooling",
        "Our own targets",
    ],
)
def test_our_variants_get_no_verdict_on_the_thesis(heading, pages):
    section = get_section(pages, heading)
    assert "|" in section
    assert not VERDICT_PATTERN.search(section)


def test_like_for_like_trials_use_the_thesis_grid():
    trials = load_trials("table-5.2", row=THESIS_GRID_ROW)
    assert len(trials) == 3
    for trial in trials:
        (channel,) = trial["settings"]["channels"]
        assert {"patch": 16, "step": 8, "zoom": 1, "macro": 1, "max_side": 300}.items() <= channel["extractor"].items()
        assert channel["words"]["n_words"] == 1024


@pytest.mark.parametrize(
    ("label", "row", "patch_size"),
    [(f"**{THESIS_GRID_ROW}**", THESIS_GRID_ROW, "16"), ("One layer, SIFT", "One layer, SIFT", "32")],
)
def test_visual_code_rows_show_their_patch_size_and_accuracies(label, row, patch_size, pages):
    expected = [
        f"{reported} → {format_mean_accuracy('table-5.2', row=row, train=train_size)}"
        for reported, train_size in ((66.8, 15), (75.1, 30), (84.1, 100))
    ]
    assert get_row_cells(get_section(pages, "Our visual codes"), label) == [patch_size, *expected]


@pytest.mark.parametrize("dataset", ["15-Scenes", "Caltech-101"])
def test_image_headlines_are_the_like_for_like_row_and_the_default_preset(dataset, pages):
    for label, row in (("one RBM codebook", "fast"), ("full system", "… and Fisher vectors: balanced")):
        cells = get_row_cells(pages["book/_headlines.md"], f"{dataset} accuracy, {label}")
        assert cells[1] == format_mean_accuracy("presets", row=row, data=dataset) + "%"


def test_mnist_headline_is_the_default_estimator_and_names_adversarial_training(pages):
    benchmark = json.loads((ROOT / "results/speed.json").read_text(encoding="utf-8"))["jobs"]["deep"][-1]
    _, error, additions = get_row_cells(pages["book/_headlines.md"], "MNIST error, full system")
    assert benchmark["note"].startswith(f"{error} in ")
    assert "adversarial training" in additions.lower()


def test_default_mnist_error_rejects_a_note_without_an_error(monkeypatch):
    record = {"jobs": {"deep": [{"job": "Deep belief net, the whole fit", "note": "183 s"}]}}
    monkeypatch.setattr(results, "recorded", lambda experiment: record)
    with pytest.raises(ValueError, match="183 s"):
        results.get_default_mnist_error()


def test_phase_3_is_not_run_while_every_trial_uses_adversarial_training(pages):
    phases = [phase for trial in load_trials("table-4.4") for phase in trial["settings"]["phases"]]
    assert min(phase["noise"]["adversarial"] for phase in phases if phase["method"] == "backpropagation") > 0
    section = get_section(pages, "Table 4.4 with the thesis's rules")
    assert get_row_cells(section, "RBMs; sparse RBMs; encoder-decoders")[-1] == "not run"


def test_center_fraction():
    assert results.compute_center_fraction(np.ones(16)) == 0.25
    assert results.compute_center_fraction(np.pad(np.ones((2, 2)), 1)) == 1
