"""Write the model files of the current format, and their outputs: `python -m tests.model_fixtures DIRECTORY`.

The files of a released format are never written again.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import torch

from deepvis import RBM, BagOfWordsClassifier, DeepBeliefClassifier, RBMEncoder, SpreadClassifier
from deepvis.regularize.penalties import NairHintonPenalty

VALUES = np.sin(np.arange(9600.0) ** 1.5)
TABLE, IMAGES = VALUES[:360].reshape(60, 6), list(VALUES.reshape(6, 40, 40))


def compute_outputs(model):
    """The result of each method, for inputs in and far outside the training range."""
    X = np.vstack([TABLE[:2], np.full(6, -9999), 20 * TABLE[2]])
    if isinstance(model, RBM):
        return {"forward": model(torch.tensor(X).float()).tolist()}
    X = [IMAGES[0], np.eye(40)] if isinstance(model, BagOfWordsClassifier) else X
    methods = (
        ["decision_function", "predict_proba"]
        if isinstance(X, list)
        else ["transform", "predict_proba", "score_samples"]
    )
    return {method: getattr(model, method)(X).tolist() for method in methods if hasattr(model, method)}


def write_fixtures(directory):
    short = {"pretrain_epochs": 5, "epochs": 20, "random_state": 0}
    small = {"n_words": 4, "pyramid": False, "random_state": 0}
    models = {
        "rbm": RBM(6, 3, "gaussian", torch.Generator().manual_seed(0)),
        "encoder-binary": RBMEncoder(3, NairHintonPenalty(), momentum=0.5, random_state=0).partial_fit(TABLE.clip(0)),
        "encoder-gaussian": RBMEncoder(3, epochs=50, random_state=0).fit(TABLE),
        "belief": DeepBeliefClassifier((5, 4), top_down_epochs=2, **short).fit(TABLE, np.arange(60) % 3),
        "spread": SpreadClassifier((5, 4), spread_epochs=2, **short).fit(TABLE.clip(0), np.arange(60) % 3),
        "classifier-fast": BagOfWordsClassifier("fast", class_weight={"a": 2}, **small).fit(IMAGES, list("aabbcc")),
        "classifier-tuned": BagOfWordsClassifier("fast", learn_pooling=True, fine_tune=True, rotations=2, **small).fit(
            IMAGES, [0, 0, 0, 0, 1, 1]
        ),
    }
    directory.mkdir()
    for name, model in models.items():
        model.save(directory / f"{name}.safetensors")
    outputs = {name: compute_outputs(model) for name, model in models.items()}
    (directory / "expected.json").write_text(json.dumps(outputs) + "\n")


if __name__ == "__main__":
    os.environ["DEEPVIS_PRECISION"] = "float32"
    write_fixtures(Path(sys.argv[1]))
