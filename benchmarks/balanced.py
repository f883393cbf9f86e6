"""The default image classifier, from files, against the time that it is allowed."""

from typing import Any

import numpy as np

from benchmarks.harness import Row, first_split, in_float32, race
from deepvis import BagOfWordsClassifier
from deepvis.coding.classification import mean_class_accuracy
from deepvis.toolbox.profiles import ImageTask, Profile, scenes


def fit_and_predict(title: str, task: ImageTask, target: float | None, **options: Any) -> list[Row]:
    model, (train, test) = BagOfWordsClassifier(device="cpu", random_state=0, **options), first_split(task)
    known, new = ([task.images[at] for at in rows] for rows in (train, test))
    steps = {"fit": lambda: model.fit(known, task.labels[train]), "predict": lambda: model.predict_proba(new)}
    seconds, results = race(steps, rounds=1)
    guesses, confidence = model.classes_[results["predict"].argmax(1)], np.mean(results["predict"].max(1))
    quality = f"{mean_class_accuracy(task.labels[test], guesses):.1%} right, with a mean confidence of {confidence:.1%}"
    fitting, classifying = len(known) / seconds["fit"], len(new) / seconds["predict"]
    return [
        Row(f"{title}, fit", "images", fitting, "1,500 in 180 s", 1500 / 180, target, f"{seconds['fit']:.0f} s"),
        Row(f"{title}, predict", "images", classifying, "Required", 50, target, quality),
    ]


def run(profile: Profile) -> list[Row]:
    task = scenes(profile)
    return [
        *fit_and_predict("Default classifier", task, 1),
        *in_float32(lambda: fit_and_predict("Default classifier, float32", task, 1))(),
        *fit_and_predict("With `learn_pooling` and `fine_tune`", task, None, learn_pooling=True, fine_tune=True),
    ]
