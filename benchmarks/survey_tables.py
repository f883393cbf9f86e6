"""The functions and estimators that take tables, from scikit-learn's digits to 100,000 rows."""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import BernoulliRBM, MLPClassifier

from benchmarks.harness import Row
from benchmarks.survey import against_products, beside
from benchmarks.synthetic import blotches
from deepvis import (
    RBM,
    DeepBeliefClassifier,
    Explicit,
    RBMEncoder,
    Selective,
    Sparse,
    SparseSelective,
    SpreadClassifier,
    Temporal,
    Topographic,
)
from deepvis.toolbox.profiles import Profile

DIGITS, CLASSES = load_digits(return_X_y=True)
DIGITS = (DIGITS / 16).astype(np.float32)


def pair(units: int, batch_size: int, epochs: int) -> tuple[RBMEncoder, BernoulliRBM]:
    shared = {"batch_size": batch_size, "random_state": 0}
    return RBMEncoder(units, epochs=epochs, device="cpu", **shared), BernoulliRBM(units, n_iter=epochs, **shared)


def encoder_rows() -> Iterator[Row]:
    long, wide = blotches(100_000, 100)[0], blotches(8000)[0]
    fits = {
        "digits, batch 10": (DIGITS, 256, 10, 10),
        "digits, batch 100": (DIGITS, 256, 100, 30),
        "100,000 rows of 100": (long, 256, 100, 1),
        "4,096 units, batch 2,000": (wide, 4096, 2000, 1),
    }
    for name, (x, *sizes) in fits.items():
        ours, peer = pair(*sizes)
        job, peers = f"`RBMEncoder.fit`, {name}", {"`BernoulliRBM`": partial(peer.fit, x)}
        yield beside(job, sizes[-1] * len(x), "rows", partial(ours.fit, x), peers)
    ours, peer = (model.fit(long[:2000]) for model in pair(256, 100, 1))
    calls = [("transform", 1), ("transform", 100_000), ("score_samples", 100_000), ("gibbs", 100_000)]
    for method, count in [*calls, ("partial_fit", 10)]:
        run, peer_run = (partial(getattr(model, method), long[:count]) for model in (ours, peer))
        yield beside(f"`{method}`, {count:,} of 100 columns", count, "rows", run, {"`BernoulliRBM`": peer_run})
    peers = {"`BernoulliRBM`": lambda: [peer.partial_fit(batch) for batch in np.split(long[:2000], 20)]}
    yield beside("`partial_fit`, 2,000 in 20 updates", 2000, "rows", partial(ours.partial_fit, long[:2000]), peers)
    decode = partial(ours.inverse_transform, ours.transform(long))
    yield against_products("`inverse_transform`, 100,000 rows", long.size * 256, decode)
    rbm, batch = RBM(784, 4096), torch.from_numpy(wide[:2000])
    yield against_products(
        "`RBM.loss` and its gradient, 4,096 units", 5 * batch.numel() * 4096, lambda: rbm.loss(batch).backward()
    )


def scipy_targets(z: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    for axis in axes:
        z = rankdata(z, axis=axis)
    return ((z - 0.5) / z.shape[axes[-1]]) ** 19


def target_rows() -> Iterator[Row]:
    for count, side in ((10, 16), (2000, 64)):
        z, context = torch.rand(count, side**2), torch.arange(count) % 10
        kinds = {"Sparse": (1,), "Selective": (0,)}
        for targets in (
            Sparse(),
            Selective(),
            SparseSelective(),
            Topographic(shape=(side, side)),
            Explicit(),
            Temporal(),
        ):
            name = type(targets).__name__
            peers = {"SciPy's ranks": partial(scipy_targets, z.numpy(), kinds.get(name, (1, 0)))}
            yield beside(f"`{name}`, {count:,} by {side**2:,}", count, "rows", partial(targets, z, context), peers)


def classifier_rows() -> Iterator[Row]:
    (x, new), (y, y_new) = np.split(DIGITS, [1200]), np.split(CLASSES, [1200])
    peer, many = MLPClassifier((100, 100, 400), random_state=0).fit(x, y), np.resize(DIGITS, (100_000, 64))
    for ours in (kind(device="cpu", random_state=0) for kind in (DeepBeliefClassifier, SpreadClassifier)):
        peers = {"`MLPClassifier`": lambda: clone(peer).fit(x, y)}
        row = beside(f"`{type(ours).__name__}.fit`, digits", len(x), "rows", partial(ours.fit, x, y), peers)
        yield row._replace(note=f"{ours.score(new, y_new):.1%} right; peer: {peer.score(new, y_new):.1%}")
    plain = {"pretrain_epochs": 0, "top_down_epochs": 0, "noise": 0.0, "early_stopping": False, "batch_size": 200}
    alike = DeepBeliefClassifier(epochs=peer.n_iter_, device="cpu", random_state=0, **plain)
    yield beside("The peer's updates alone, digits", len(x), "rows", partial(alike.fit, x, y), peers)
    for rows in (many[:1], many):
        peers = {"`MLPClassifier`": partial(peer.predict, rows)}
        yield beside(
            f"Their `predict`, {len(rows):,} of the digits", len(rows), "rows", partial(ours.predict, rows), peers
        )


def run(profile: Profile) -> list[Row]:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return [*encoder_rows(), *target_rows(), *classifier_rows()]
