"""Ten times the usual size: is the time linear, and does the job fit under a cap on memory? Linux only."""

import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import Row, apart
from benchmarks.synthetic import blotches
from deepvis import BagOfWordsClassifier, DeepBeliefClassifier, RBMEncoder, read_folder
from deepvis.toolbox.images import read_image
from deepvis.toolbox.profiles import Profile, scenes

Job = Callable[[Path, int], object]
SIDE = 96


def table(folder: Path, count: int) -> np.ndarray:
    return np.load(folder / "rows.npy", mmap_mode="r")[:count]


def fit_encoder(folder: Path, count: int) -> object:
    return RBMEncoder(1000, epochs=1, device="cpu", random_state=0).fit(table(folder, count))


def stream_encoder(folder: Path, count: int) -> object:
    encoder = RBMEncoder(1000, device="cpu", random_state=0)
    return [encoder.partial_fit(rows) for rows in np.split(table(folder, count), count // 2000)]


def fit_deep(folder: Path, count: int) -> object:
    once = {"pretrain_epochs": 1, "top_down_epochs": 1, "epochs": 1, "noise": 0.0}
    model = DeepBeliefClassifier((500, 500), device="cpu", random_state=0, **once)
    return model.fit(table(folder, count), np.arange(count) % 10)


def fit_images(folder: Path, count: int) -> object:
    paths, labels, _ = read_folder(folder / "crops")
    every = len(paths) // count
    return BagOfWordsClassifier("fast", device="cpu", random_state=0).fit(paths[::every], labels[::every])


def write_crops(folder: Path, profile: Profile, count: int) -> None:
    """Random squares of the scenes. They are hard to tell apart, which is the slow case for an SVM."""
    task, random = scenes(profile), np.random.default_rng(0)
    for numbers, source, label in zip(
        np.array_split(np.arange(count), len(task.images)), task.images, task.labels, strict=True
    ):
        grey = read_image(source).numpy()
        pixels = (grey * (255 / grey.max())).clip(0).astype(np.uint8)
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        for number in numbers:
            top, left = (random.integers(max(1, size - SIDE)) for size in grey.shape)
            Image.fromarray(pixels[top : top + SIDE, left : left + SIDE]).save(folder / str(label) / f"{number}.jpg")


def capped(job: Job, folder: Path, count: int, gigabytes: float) -> float:
    """The seconds for `job`, in a process that may not allocate more. Mapped files do not count."""
    resource.setrlimit(resource.RLIMIT_DATA, (int(gigabytes * 1e9),) * 2)
    started = time.perf_counter()
    job(folder, count)
    return time.perf_counter() - started


def scaling(title: str, unit: str, job: Job, folder: Path, count: int, gigabytes: float) -> Row:
    usual, large = (apart(capped, job, folder, n, gigabytes) for n in (count // 10, count))
    note = f"{large:.0f} s, under a cap of {gigabytes:g} GB"
    return Row(f"{title}, {count:,} {unit}", unit, count / large, "A tenth as many", count / 10 / usual, 0.8, note)


def run(profile: Profile) -> list[Row]:
    n_rows, n_images = (600_000, 50_000) if profile.real_data else (60_000, 3000)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rows = np.lib.format.open_memmap(folder / "rows.npy", "w+", np.float32, (n_rows, 784))
        for seed, block in enumerate(np.split(rows, n_rows // 10_000)):
            block[:] = blotches(10_000, seed=seed)[0]
        write_crops(folder / "crops", profile, n_images)
        return [
            scaling("`RBMEncoder.fit`", "rows", fit_encoder, folder, n_rows, 1),
            scaling("`partial_fit`", "rows", stream_encoder, folder, n_rows, 1),
            scaling("`DeepBeliefClassifier.fit`", "rows", fit_deep, folder, n_rows, 1.5),
            scaling("`fast` classifier, fit", "images", fit_images, folder, n_images, 4),
        ]
