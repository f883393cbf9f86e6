"""RBM training beside scikit-learn, through each side's `fit`, with the quality of what was learned."""

import numpy as np
from sklearn.linear_model import RidgeClassifier
from sklearn.neural_network import BernoulliRBM

from benchmarks.harness import Row, in_float32, race, with_bfloat16
from deepvis import RBMEncoder, SparseSelective
from deepvis.toolbox.datasets import Digits
from deepvis.toolbox.profiles import Profile, digits

EPOCHS = 5


def quality(model: RBMEncoder | BernoulliRBM, data: Digits) -> str:
    """Test error of a ridge probe, and pseudo-likelihood. scikit-learn's code scores both sides' weights."""
    judge = BernoulliRBM(random_state=0)
    for name in ("components_", "intercept_hidden_", "intercept_visible_"):
        setattr(judge, name, getattr(model, name))
    probe = RidgeClassifier().fit(judge.transform(data.x_train.numpy()).astype(float), data.y_train.numpy())
    error = 1 - probe.score(judge.transform(data.x_test.numpy()), data.y_test.numpy())
    binary = np.tile(data.x_test.numpy().round(), (5, 1))
    return f"probe error {error:.2%}, pseudo-likelihood {judge.score_samples(binary).mean():.0f}"


def run(profile: Profile) -> list[Row]:
    data = digits(profile)
    x = data.x_train.numpy()

    def ours(**settings):
        return lambda: RBMEncoder(1000, batch_size=100, epochs=EPOCHS, device="cpu", random_state=0, **settings).fit(x)

    jobs = {
        "RBM training": (ours(), with_bfloat16(4)),
        "RBM training, float32": (in_float32(ours()), 2),
        "RBM training with rank targets": (ours(regularizer=SparseSelective(mean=0.05)), with_bfloat16(2.5)),
        "RBM training, 100 chains": (ours(chains=100), None),
        "RBM training, 100 chains, float32": (in_float32(ours(chains=100)), None),
    }
    peer = BernoulliRBM(1000, batch_size=100, n_iter=EPOCHS, random_state=0)
    seconds, models = race({"peer": lambda: peer.fit(x)} | {job: run for job, (run, _) in jobs.items()}, rounds=3)
    rate = {name: EPOCHS * len(x) / time for name, time in seconds.items()}
    notes = {name: quality(model, data) for name, model in models.items()}
    notes["RBM training"] += f"; peer: {notes['peer']}"
    return [
        Row(job, "digits", rate[job], "`BernoulliRBM`", rate["peer"], target, notes[job])
        for job, (_, target) in jobs.items()
    ]
