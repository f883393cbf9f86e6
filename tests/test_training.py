"""Early stopping and checkpoints, through the trainers that use them."""

import copy

import pytest
import torch
from torch.testing import assert_close

from deepvis import RBM, SparseSelective
from deepvis.deep.fine_tuning import Noise, fine_tune
from deepvis.deep.top_down import PRINTED, TopDownNet, train_top_down
from deepvis.regularize.penalties import NairHintonPenalty
from deepvis.shallow.feedforward import MLP
from deepvis.shallow.rbm import train_rbm
from deepvis.toolbox.learners import Adam
from deepvis.toolbox.training import Watch, make_generator

X = torch.rand(60, 8, generator=make_generator(0))
LABELS = X[:, :3].argmax(1)
NOISE = Noise(0.1, 0.1, 0.2)


def net(generator):
    return TopDownNet([RBM(8, 6, generator=generator), RBM(6, 5, generator=generator)], 3)


TRAINERS = {
    "RBM": (
        lambda generator: RBM(8, 6, generator=generator),
        lambda model, **run: train_rbm(model, X, SparseSelective(0.2), chains=5, momentum=0.9, **run),
    ),
    "fine-tuning": (
        lambda generator: MLP([8, 6, 3], generator=generator),
        lambda model, **run: fine_tune(model, X, LABELS, NOISE, **run),
    ),
    "top-down": (net, lambda model, **run: train_top_down(model, X, LABELS, None, NOISE, chains=5, **run)),
    "printed": (net, lambda model, **run: train_top_down(model, X, LABELS, PRINTED, **run)),
}


def run(name, watch_for):
    build, trainer = TRAINERS[name]
    model = build(generator := make_generator(1))
    return model, trainer(model, epochs=5, batch_size=20, generator=generator, watch=watch_for(model))


@pytest.mark.parametrize("name", TRAINERS)
def test_an_interrupted_run_resumes_to_the_same_model(name, tmp_path):
    calls = []

    def validate():
        calls.append(None)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return 0.0

    watch = Watch(validate, checkpoint=tmp_path / "run.pt")
    with pytest.raises(KeyboardInterrupt):
        run(name, lambda _: watch)
    (resumed, history), (whole, whole_history) = run(name, lambda _: watch), run(name, lambda _: None)
    assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)
    assert history.loss == whole_history.loss
    assert len(calls) == 7  # only the interrupted epoch ran twice


def test_early_stopping_returns_to_the_best_epoch():
    errors, weights = iter([5.0, 3.0, 4.0, 3.0, 0.0]), []

    def watch_for(model):
        return Watch(lambda: weights.append(model.weight.detach().clone()) or next(errors), patience=2)

    model, history = run("RBM", watch_for)
    assert history.validation == [5.0, 3.0, 4.0, 3.0]
    assert torch.equal(model.weight, weights[1])
    assert not torch.equal(model.weight, weights[-1])


def test_what_cannot_work_is_refused(tmp_path):
    with pytest.raises(ValueError, match="needs `validate`"):
        Watch(patience=3)
    with pytest.raises(ValueError, match="running averages"):
        train_rbm(RBM(8, 6), X, NairHintonPenalty(), watch=Watch(checkpoint=tmp_path / "run.pt"))


def test_a_readers_own_table_is_asked_for_every_batch():
    class Fresh:
        asked = 0

        def __len__(self):
            return 40

        def __getitem__(self, rows):
            self.asked += 1
            return torch.rand(len(rows), 5)

    table = Fresh()
    train_rbm(RBM(5, 3), table, epochs=3, batch_size=10)
    assert table.asked > 12


def test_our_adam_takes_the_steps_of_pytorchs():
    torch.manual_seed(0)
    ours = torch.nn.Linear(3, 2)
    theirs = copy.deepcopy(ours)
    learner, optimizer = Adam(ours, decay=0.1), torch.optim.AdamW(theirs.parameters(), 0.05, weight_decay=0.1)
    for step in range(5):
        theirs.weight.grad, theirs.bias.grad = torch.randn(2, 3), torch.randn(2) if step % 2 else None
        learner.step([theirs.weight.grad, theirs.bias.grad], 0.05)
        optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
