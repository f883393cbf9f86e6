"""Sparse and selective RBMs, deep belief nets and visual codes, after Hanlin Goh's *Learning Deep Visual Representations*."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from .coding.sift import dense_sift
    from .estimators.assessment import assess
    from .estimators.deep_classifiers import DeepBeliefClassifier, SpreadClassifier
    from .estimators.encoder import RBMEncoder
    from .estimators.image_classifier import BagOfWordsClassifier
    from .estimators.image_inputs import PartialResultError
    from .estimators.loading import load
    from .estimators.report import write_report
    from .regularize.extensions import Explicit, Temporal
    from .regularize.targets import Selective, Sparse, SparseSelective
    from .regularize.topography import Topographic
    from .shallow.rbm import RBM
    from .toolbox.folders import SkippedImagesWarning, read_folder

# Names are imported on first use, so that `deepvis --help` does not wait for PyTorch.
_HOMES = {
    "RBM": "shallow.rbm",
    "Selective": "regularize.targets",
    "Sparse": "regularize.targets",
    "SparseSelective": "regularize.targets",
    "Topographic": "regularize.topography",
    "Explicit": "regularize.extensions",
    "Temporal": "regularize.extensions",
    "dense_sift": "coding.sift",
    "RBMEncoder": "estimators.encoder",
    "DeepBeliefClassifier": "estimators.deep_classifiers",
    "SpreadClassifier": "estimators.deep_classifiers",
    "BagOfWordsClassifier": "estimators.image_classifier",
    "PartialResultError": "estimators.image_inputs",
    "SkippedImagesWarning": "toolbox.folders",
    "assess": "estimators.assessment",
    "write_report": "estimators.report",
    "load": "estimators.loading",
    "read_folder": "toolbox.folders",
}
__all__ = [
    "RBM",
    "BagOfWordsClassifier",
    "DeepBeliefClassifier",
    "Explicit",
    "PartialResultError",
    "RBMEncoder",
    "Selective",
    "SkippedImagesWarning",
    "Sparse",
    "SparseSelective",
    "SpreadClassifier",
    "Temporal",
    "Topographic",
    "assess",
    "dense_sift",
    "load",
    "read_folder",
    "write_report",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
