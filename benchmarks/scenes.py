"""From image files to a score, beside the usual OpenCV and scikit-learn pipeline."""

import tempfile
from pathlib import Path

import cv2
import numpy as np
import torch

from benchmarks.harness import Row, first_split, in_float32, race
from benchmarks.opencv import peer_pipeline
from deepvis import BagOfWordsClassifier
from deepvis.coding.classification import mean_class_accuracy
from deepvis.toolbox.profiles import Profile, scenes


def as_file(image: Path | torch.Tensor, spare_name: Path) -> str:
    if isinstance(image, Path):
        return str(image)
    cv2.imwrite(str(spare_name), (255 * image).byte().numpy())
    return str(spare_name)


def run(profile: Profile) -> list[Row]:
    task = scenes(profile)
    train, test = first_split(task)
    with tempfile.TemporaryDirectory() as folder:
        paths = np.array([as_file(image, Path(folder, f"{at}.jpg")) for at, image in enumerate(task.images)])

        def ours() -> np.ndarray:
            model = BagOfWordsClassifier("fast", device="cpu", random_state=0)
            return model.fit(paths[train], task.labels[train]).predict(paths[test])

        runners = {"peer": lambda: peer_pipeline(paths, task.labels, train, test), "": ours}
        seconds, predicted = race(runners | {", float32": in_float32(ours)}, rounds=3)
    rate = {name: len(paths) / time for name, time in seconds.items()}
    note = {n: f"{seconds[n]:.1f} s, {mean_class_accuracy(task.labels[test], predicted[n]):.1%}" for n in seconds}
    note[""] += f"; peer: {note['peer']}"
    return [
        Row(f"Files to a score{name}", "images", rate[name], "OpenCV, scikit-learn", rate["peer"], target, note[name])
        for name, target in (("", 4), (", float32", None))
    ]
