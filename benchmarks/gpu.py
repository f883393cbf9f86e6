"""A CUDA card, on synthetic data: beside learnergy and kornia on the same card, and beside the machine's own CPU."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from kornia.feature import DenseSIFTDescriptor
from learnergy.models.bernoulli import RBM as LearnergyRBM
from torch.utils.data import TensorDataset

from benchmarks.harness import THREADS, Row, race
from benchmarks.synthetic import blotches, stripes
from deepvis import BagOfWordsClassifier, DeepBeliefClassifier, RBMEncoder, SparseSelective, SpreadClassifier
from deepvis.coding.sift import dense_sift_batch
from deepvis.toolbox.profiles import Profile

EPOCHS = 5


def finished(run: Callable[[], Any]) -> Callable[[], Any]:
    """`run`, and then a wait for the card."""
    return lambda: (run(), torch.cuda.synchronize())[0]


def rates(count: int, runners: dict[str, Callable[[], Any]], rounds: int = 3) -> dict[str, float]:
    """`count` over each runner's median time. The first round warms up, so with three the median leaves it out."""
    seconds = race({name: finished(run) for name, run in runners.items()}, rounds)[0]
    return {name: count / time for name, time in seconds.items()}


def unreplayed(run: Callable[[], Any]) -> Callable[[], Any]:
    return patch.dict(os.environ, DEEPVIS_GRAPHS="0")(lambda: run())


def rbm_rows(units: int, batch_size: int) -> list[Row]:
    x, y = blotches(60_000)
    dataset = TensorDataset(torch.from_numpy(x), torch.from_numpy(y))

    def ours(**settings: Any) -> Callable[[], Any]:
        return partial(RBMEncoder(units, batch_size=batch_size, epochs=EPOCHS, chains=0, **settings).fit, x)

    jobs = {"": ours(), ", rank targets": ours(regularizer=SparseSelective())}
    peer = {"peer": lambda: LearnergyRBM(784, units, use_gpu=True).fit(dataset, batch_size, EPOCHS)}
    rate = rates(EPOCHS * len(x), peer | jobs | {f"plain{job}": unreplayed(run) for job, run in jobs.items()})
    title, note = f"RBM training, {units:,} units, batch {batch_size:,}", "without replay: {:,.0f}"
    return [
        Row(title + job, "rows", rate[job], "learnergy", rate["peer"], 3, note.format(rate[f"plain{job}"]))
        for job in jobs
    ]


@torch.no_grad()
def sift_row(step: int, count: int) -> Row:
    greys = torch.rand(count, 250, 300, device="cuda")
    kornia = DenseSIFTDescriptor(stride=step, rootsift=False).cuda()
    sides = {"ours": partial(dense_sift_batch, greys, step), "peer": partial(kornia, greys[:, None])}
    rate = rates(50 * count, {name: lambda run=run: [run().shape for _ in range(50)] for name, run in sides.items()})
    return Row(f"Dense SIFT, step {step}, {count} at once", "images", rate["ours"], "kornia", rate["peer"], 3)


def deep_row(kind: type) -> Row:
    x, y = blotches(20_000)
    fit = partial(kind(epochs=10, random_state=0).fit, x, y)
    rate = rates(len(x), {"ours": fit, "plain": unreplayed(fit)}, rounds=1)
    return Row(f"`{kind.__name__}`, fit", "rows", rate["ours"], "without replay", rate["plain"])


def image_rows() -> list[Row]:
    images, labels = stripes(450, 250, 300, n_classes=15)
    models = {device: BagOfWordsClassifier(device=device, random_state=0) for device in ("cuda", "cpu")}
    fit = rates(len(images), {on: partial(model.fit, images, labels) for on, model in models.items()}, rounds=1)
    predict = rates(len(images), {on: partial(model.predict, images) for on, model in models.items()}, rounds=1)
    return [
        Row(f"Default classifier, {job}", "images", rate["cuda"], f"{THREADS} CPU threads", rate["cpu"])
        for job, rate in (("fit", fit), ("predict", predict))
    ]


@patch.dict(os.environ, DEEPVIS_GRAPHS="1")
def run(profile: Profile) -> list[Row]:
    rows = rbm_rows(1000, 100) + rbm_rows(4096, 2000)
    rows += [sift_row(step, count) for step in (8, 4) for count in (64, 1)]
    return [*rows, deep_row(DeepBeliefClassifier), deep_row(SpreadClassifier), *image_rows()]
