"""`DeepBeliefClassifier()` on the digits, beside scikit-learn's `MLPClassifier` with the same layers."""

import math
import time
from dataclasses import replace
from unittest.mock import patch

from sklearn.neural_network import MLPClassifier

from benchmarks.harness import Row
from deepvis import DeepBeliefClassifier
from deepvis.deep.fine_tuning import error_rate
from deepvis.estimators.deep_base import Job, usual_sizes
from deepvis.estimators.scaling import ScaledRows
from deepvis.toolbox.datasets import Digits
from deepvis.toolbox.profiles import Profile, digits


def traced_fit(data: Digits) -> tuple[DeepBeliefClassifier, float, list[tuple[float, float]]]:
    """The default fit, its seconds, and (seconds, test error) after each epoch of phases 2 and 3.

    The clock stops while the test digits are scored, and the fit never sees their score.
    """
    trace, started, plain_settings = [], time.perf_counter(), Job.settings

    def settings(job, epochs, rate, watched=None, patience=None):
        chosen = plain_settings(job, epochs, rate, watched, patience)
        if patience is None:
            return chosen

        def validate() -> float:
            nonlocal started
            paused, rows = time.perf_counter(), ScaledRows(data.x_test.numpy(), job.inputs.scaling)
            trace.append((paused - started, error_rate(watched, rows, data.y_test)))
            started += time.perf_counter() - paused
            return chosen["watch"].validate()

        return chosen | {"watch": replace(chosen["watch"], validate=validate)}

    with patch.object(Job, "settings", settings):
        model = DeepBeliefClassifier(random_state=0).fit(data.x_train.numpy(), data.y_train.numpy())
    return model, time.perf_counter() - started, trace


def run(profile: Profile) -> list[Row]:
    data = digits(profile)
    x, y, x_test, y_test = (part.numpy() for part in data)
    model, seconds, trace = traced_fit(data)
    started = time.perf_counter()
    peer = MLPClassifier(usual_sizes(*x.shape), random_state=0).fit(x, y)
    peer_seconds = time.perf_counter() - started
    error, peer_error = (100 * (each.predict(x_test) != y_test).mean() for each in (model, peer))
    reached = next((when for when, then in trace if then <= peer_error), math.inf)

    def row(job: str, ours: float, target: float | None, note: str) -> Row:
        return Row(job, "digits", len(x) / ours, "`MLPClassifier`", len(x) / peer_seconds, target, note)

    return [
        row(
            "Deep belief net, to the peer's error",
            reached,
            2,
            f"{peer_error:.2f}% in {reached:.0f} s; peer: {peer_seconds:.0f} s",
        ),
        row("Deep belief net, the whole fit", seconds, None, f"{error:.2f}% in {seconds:.0f} s"),
    ]
