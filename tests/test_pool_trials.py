import pytest

from deepvis.experiments import code_trials, pool_trials, pooling
from deepvis.toolbox.profiles import current_profile

QUICK = current_profile("quick")
TRIALS = {
    (trial["row"], trial["coder"]): trial
    for experiment in (pooling.TABLE_6_1, pooling.IDEAS, pooling.END_TO_END)
    for trial in experiment.trials(QUICK)
    if trial["data"] == "15-Scenes" and (trial["coder"] == "RBM" or trial["row"] == "Learned α")
}


@pytest.fixture(scope="module")
def stages(tmp_path_factory):
    return tmp_path_factory.mktemp("stages")


@pytest.mark.parametrize("name", TRIALS, ids=" ".join)
def test_each_method_beats_chance(name, stages):
    assert pool_trials.run_pooling(QUICK, TRIALS[name] | {"splits": 1}, stages)["accuracies"][0] > 20


def test_only_a_splits_training_images_teach_the_pipeline(stages, monkeypatch):
    taught, settings = [], TRIALS["The words", "RBM"]
    monkeypatch.setattr(pool_trials.Polish, "apply", lambda _, __, images, *rest: taught.append(set(map(id, images))))
    pool_trials.run_pooling(QUICK, settings, stages)
    data = code_trials.collection(QUICK, settings["data"], "test")
    assert taught == [{id(data.greys[at]) for at in train} for train, _ in data.splits(100, 3)]
