import json
from dataclasses import replace

import pytest

from deepvis.experiments.runner import Experiment, run_experiment
from deepvis.toolbox.profiles import current_profile


def squares(calls, stop_at=None):
    def run(profile, settings):
        if settings["n"] == stop_at:
            raise KeyboardInterrupt
        calls.append(settings["n"])
        return {"square": settings["n"] ** 2}

    return Experiment("squares", "Squares", "none", lambda profile: [{"n": n, "shape": (1, 2)} for n in range(4)], run)


@pytest.mark.parametrize(("change", "expected"), [({}, [0, 1, 2, 3]), ({"words": 7}, [0, 1, 0, 1, 2, 3])])
def test_an_interrupted_run_keeps_the_earlier_file_and_resumes_on_the_same_profile(change, expected, tmp_path):
    (path := tmp_path / "squares.json").write_text(earlier := '{"profile": {"real_data": false}}')
    calls = []
    with pytest.raises(KeyboardInterrupt):
        run_experiment(squares(calls, stop_at=2), current_profile(), tmp_path)
    assert path.read_text() == earlier
    run_experiment(squares(calls), replace(current_profile(), **change), tmp_path)
    assert calls == expected
    assert [trial["scores"]["square"] for trial in json.loads(path.read_text())["trials"]] == [0, 1, 4, 9]
    assert list(tmp_path.iterdir()) == [path]


def test_a_trial_run_never_replaces_a_real_result(tmp_path):
    run_experiment(squares([]), current_profile("full"), tmp_path)
    with pytest.raises(ValueError, match="real data"):
        run_experiment(squares([]), current_profile("quick"), tmp_path)


def test_trials_from_another_machine_keep_its_name(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_experiment(squares([], stop_at=1), current_profile(), tmp_path)
    partial = json.loads((path := tmp_path / "squares.partial.json").read_text())
    path.write_text(json.dumps(partial | {"machine": {"processor": "abacus"}}))
    trials = run_experiment(squares([]), current_profile(), tmp_path)["trials"]
    assert [trial.get("machine") for trial in trials] == [{"processor": "abacus"}, None, None, None]


def make_checkpointed(stop_at):
    def run(profile, settings, checkpoints):
        checkpoints.mkdir(exist_ok=True)
        if not (stage := checkpoints / str(settings["n"])).exists():
            stage.write_text(profile.name)
        if settings["n"] == stop_at:
            raise KeyboardInterrupt
        return {"stage": stage.read_text()}

    return replace(squares([]), run=run, checkpointed=True)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("stop_at", [0, 2])
@pytest.mark.parametrize("other_profile", [current_profile("quick"), replace(current_profile("full"), words=7)])
def test_another_profile_leaves_an_interrupted_real_run_intact(other_profile, stop_at, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_experiment(make_checkpointed(stop_at), current_profile("full"), tmp_path)
    expected = read_files(tmp_path)
    with pytest.raises(ValueError, match="interrupted run with another profile"):
        run_experiment(make_checkpointed(None), other_profile, tmp_path)
    assert read_files(tmp_path) == expected
    assert len(run_experiment(make_checkpointed(None), current_profile("full"), tmp_path)["trials"]) == 4


def test_quick_profile_leaves_checkpoints_of_unknown_origin_intact(tmp_path):
    (tmp_path / "squares.checkpoints").mkdir()
    with pytest.raises(ValueError, match=r"squares\.checkpoints"):
        run_experiment(make_checkpointed(None), current_profile("quick"), tmp_path)
    assert (tmp_path / "squares.checkpoints").is_dir()


def test_real_run_does_not_reuse_quick_checkpoints(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_experiment(make_checkpointed(2), current_profile("quick"), tmp_path)
    trials = run_experiment(make_checkpointed(None), current_profile("full"), tmp_path)["trials"]
    assert [trial["scores"]["stage"] for trial in trials] == ["full"] * 4
