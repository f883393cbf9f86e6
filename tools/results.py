"""Render the templates in book/templates from the records in results/: `python -m tools.results`."""

import math
import re
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from numpy.typing import ArrayLike

from deepvis.deep.top_down import blend_schedule
from deepvis.pooling.partitions import all_rectangles
from deepvis.toolbox import records
from deepvis.toolbox.profiles import recorded
from tools.sources import ROOT

PAGES = {"results.md.j2": "docs/results.md", "headlines.md.j2": "book/_headlines.md"}
PHASE_METHODS = {
    1: ("label RBM", "output layer", "encoder-decoders"),
    2: ("up-down", "forward-backward", "SPREAD"),
    3: ("backpropagation",),
}
MNIST_TEST_SIZE = 10_000
ACCURACY_STANDARD_ERROR = 1.0  # percentage points; binomial, for about 1,500 test images at 85% accuracy


def judge_score(improvement: float, standard_error: float, undertrained: bool = False) -> str:
    """Return the verdict on a score measured with the thesis's protocol.

    `improvement` is positive if our score is the better one. An `undertrained` run cannot refute a score.
    """
    z_score = round(improvement / standard_error, 6)
    if abs(z_score) <= 1:
        return "matched"
    if z_score > 2:
        return "beaten"
    return "not reproduced" if z_score < -2 and not undertrained else "not settled"


def judge_accuracy(accuracies: ArrayLike, reported: float, undertrained: bool = False) -> str:
    """Apply `judge_score` to the mean of `accuracies`, in percent."""
    return judge_score(float(np.mean(accuracies)) - reported, ACCURACY_STANDARD_ERROR, undertrained)


def compute_mnist_standard_error(first_error: float, second_error: float) -> float:
    """Compute the standard error of the difference of two test errors, in percent, as independent Poisson counts."""
    return math.sqrt(100 * (first_error + second_error) / MNIST_TEST_SIZE)


def judge_mnist_error(errors: ArrayLike, reported: float, undertrained: bool = False) -> str:
    """Apply `judge_score` to the mean of the test `errors`, in percent."""
    error = float(np.mean(errors))
    return judge_score(reported - error, compute_mnist_standard_error(error, reported), undertrained)


def judge_claim(holds: bool, undertrained: bool = False) -> str:
    """Return the verdict on a claim that is not a score, tested with the thesis's protocol."""
    if holds:
        return "matched"
    return "not settled" if undertrained else "not reproduced"


def judge_trend(effects: ArrayLike, noise: float = ACCURACY_STANDARD_ERROR, undertrained: bool = False) -> str:
    """Return the evidence from our variant on a trend, which predicts that each of `effects` is positive.

    An effect of at most `noise` in magnitude is no evidence. An `undertrained` run cannot refute a trend.
    """
    smallest = round(float(np.min(effects)), 6)
    if smallest > noise:
        return "supported"
    return "not supported" if smallest < -noise and not undertrained else "not settled"


def format_mean(values: ArrayLike, digits: int = 1, sign: bool = False) -> str:
    """Format the mean of `values`, with their standard deviation if there are several."""
    text = f"{np.mean(values):{'+' if sign else ''}z.{digits}f}"
    return f"{text} ± {np.std(values):.{digits}f}" if np.size(values) > 1 else text


def get_table_4_4_trials(row: str | None = None) -> list[dict[str, Any]]:
    """Return the trials of Table 4.4 that use all labels: those of `row`, or of every row."""
    return records.trials("table-4.4", labels=None, **({} if row is None else {"row": row}))


def get_phase_errors(row: str, phase: int) -> list[float]:
    """Return each seed's test error after `phase` for a `row` of Table 4.4; empty if the row omits that phase."""
    scores = [score for trial in get_table_4_4_trials(row) for score in trial["scores"]["phases"]]
    return [score["error"] for score in scores if score["method"] in PHASE_METHODS[phase]]


def get_phase_settings(row: str, phase: int) -> dict[str, Any]:
    """Return the hyperparameters of `phase` for a `row` of Table 4.4."""
    phases = get_table_4_4_trials(row)[0]["settings"]["phases"]
    (settings,) = (settings for settings in phases if settings["method"] in PHASE_METHODS[phase])
    return settings


def get_validation_error(experiment: str, row: str, phase_index: int = -1) -> float:
    """Return the error after the phase at `phase_index` in the only trial of `row` that is scored on validation."""
    (trial,) = records.trials(experiment, row=row, **{"scored on": "validation"})
    return trial["scores"]["phases"][phase_index]["error"]


def get_default_mnist_error() -> float:
    """Return the test error of `DeepBeliefClassifier()`, in percent, from the note of its benchmark."""
    (job,) = (job for job in recorded("speed")["jobs"]["deep"] if job["job"] == "Deep belief net, the whole fit")
    match = re.match(r"(\d+\.\d+)% in ", job["note"])
    if match is None:
        raise ValueError(f"Expected a note that starts with a test error, such as '1.23% in ', got {job['note']!r}.")
    return float(match[1])


def get_scores_by_target_mean(experiment: str, regularizer: str, score: str) -> dict[float | None, list[float]]:
    """Return each seed's `score` by target mean, without the trials of the hyperparameter search."""
    scores: dict[float | None, list[float]] = {}
    for trial in records.trials(experiment, regularizer=regularizer):
        if "candidate" not in trial["settings"]:
            target_mean = trial["settings"].get("regularizer settings", {}).get("mean")
            scores.setdefault(target_mean, []).append(trial["scores"][score])
    return scores


def get_figure_3_13_scores(regularizer: str, score: str) -> np.ndarray:
    """Return `score` for each target mean from 0.1 to 0.9, in increasing order of the target mean."""
    scores = get_scores_by_target_mean("figure-3.13", regularizer, score)
    return np.array([np.mean(scores[tenths / 10]) for tenths in range(1, 10)])


def get_channel(experiment: str, row: str, dataset: str, channel_index: int = 0) -> dict[str, Any]:
    """Return the settings of one channel of `row` on `dataset`."""
    return records.trials(experiment, row=row, data=dataset)[0]["settings"]["channels"][channel_index]


def compute_patch_size(experiment: str, row: str, dataset: str, channel_index: int = 0) -> int:
    """Compute the side of a SIFT patch of `row`, in pixels of the image before rescaling by `zoom`."""
    extractor = get_channel(experiment, row, dataset, channel_index)["extractor"]
    return round(extractor["patch"] / extractor["zoom"])


def compute_invariance_ratio(transformation: str, largest: bool = False, normalized: bool = False) -> float:
    """Compute the topographic code's mean squared difference (MSD) as a fraction of the independent code's.

    Uses the smallest amounts of `transformation`, or the `largest`. `normalized` divides by unrelated patches' MSD.
    """

    def compute_msd(model: str) -> float:
        runs = [trial["scores"][model] for trial in records.trials("figure-3.20")]
        curves = [np.array(run[transformation]) / (run["unrelated"] if normalized else 1) for run in runs]
        curve = np.mean(curves, (0, 1))
        return curve[[0, -1] if largest else [len(curve) // 2 - 1, len(curve) // 2 + 1]].mean()

    return compute_msd("Topographic") / compute_msd("Independent")


def get_pooling_parameters(row: str, coder: str, dataset: str, parameter: str) -> list[np.ndarray]:
    """Return the learned `parameter` of a `row` of Table 6.1, split into the 1×1, 2×2 and 4×4 pyramid levels."""
    (trial,) = records.trials("table-6.1", row=row, coder=coder, data=dataset)
    return np.split(np.array(trial["scores"][parameter]), [1, 5])


def compute_center_fraction(mask: ArrayLike) -> float:
    """Compute the fraction of a 4×4 `mask`'s total weight that lies in its central 2×2 entries."""
    grid = np.reshape(mask, (4, 4))
    return float(grid[1:3, 1:3].sum() / grid.sum())


TEMPLATE_FUNCTIONS = (
    all_rectangles,
    blend_schedule,
    compute_center_fraction,
    compute_invariance_ratio,
    compute_mnist_standard_error,
    compute_patch_size,
    format_mean,
    get_channel,
    get_default_mnist_error,
    get_figure_3_13_scores,
    get_phase_errors,
    get_phase_settings,
    get_pooling_parameters,
    get_scores_by_target_mean,
    get_table_4_4_trials,
    get_validation_error,
    judge_accuracy,
    judge_claim,
    judge_mnist_error,
    judge_trend,
    recorded,
    zip,
)


def render_pages() -> dict[str, str]:
    """Return the text of each generated page, by its path relative to the repository root."""
    environment = Environment(
        loader=FileSystemLoader(ROOT / "book/templates"),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals |= {function.__name__: function for function in TEMPLATE_FUNCTIONS}
    environment.globals |= {"records": records, "np": np}
    return {page: environment.get_template(name).render() for name, page in PAGES.items()}


def main() -> None:
    for page, text in render_pages().items():
        (ROOT / page).write_text(text, encoding="utf-8", newline="\n")
        print(f"Wrote {page}")


if __name__ == "__main__":
    main()
