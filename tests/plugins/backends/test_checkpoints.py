"""Backends under a Trainer of the user's own: checkpoints, resuming and clipping."""

from dataclasses import replace

import pytest
import torch
from biased_graph import CPU, NEURAL, biased_graph, briefly
from lightning_models import trainer
from pytorch_lightning.callbacks import ModelCheckpoint

from faircover import InputError, resolve
from faircover.plugins.backends.plain import GCN, MLP

DATA = biased_graph(nodes=200).data
pytestmark = [
    pytest.mark.filterwarnings("ignore:::pytorch_lightning"),
    pytest.mark.usefixtures("brief_head"),
]


def saved(model, folder, **options):
    fitter = trainer(folder, **options)
    fitter.fit(model)
    fitter.save_checkpoint(folder / "end.ckpt")
    return folder / "end.ckpt"


@pytest.mark.parametrize("name", [name for name in NEURAL if name != "crosswalk"])
def test_a_checkpoint_gives_the_model_back_with_its_options(tmp_path, name):
    spec = briefly(name) + (",hidden=8" if "walk" not in name else "")
    model = resolve("backend", spec).prepare(DATA, CPU)
    loaded = type(model).load_from_checkpoint(saved(model, tmp_path), weights_only=True)
    expected = model.probabilities()
    if name not in ("fairwalk", "uge"):  # their head is fitted on the training nodes
        torch.testing.assert_close(loaded.probabilities(DATA), expected)
    torch.testing.assert_close(loaded.prepare(DATA).probabilities(), expected)


def test_a_loaded_model_refuses_other_sizes_and_fit_predict_starts_afresh(tmp_path):
    loaded = GCN.load_from_checkpoint(saved(GCN(epochs=3).prepare(DATA), tmp_path))
    with pytest.raises(InputError, match="trained with 12 features, but the data has 5"):
        loaded.prepare(replace(DATA, x=DATA.x[:, :5]))
    assert torch.equal(loaded.fit_predict(DATA, CPU), GCN(epochs=3).fit_predict(DATA, CPU))


def overfitting():
    torch.manual_seed(0)
    return MLP(lr=0.02).prepare(DATA)


@pytest.mark.parametrize("stop", [2, 20, 30])
@pytest.mark.parametrize("written", ["in training", "after fit"])
def test_a_resumed_fit_ends_as_if_never_stopped(tmp_path, stop, written):
    straight = overfitting()
    trainer(tmp_path, max_epochs=30).fit(straight)
    kept = straight._kept
    assert not torch.equal(*(next(iter(part.values())) for part in (kept.best, kept.latest)))

    last = ModelCheckpoint(tmp_path, every_n_epochs=stop)
    fitter = trainer(tmp_path, last, max_epochs=stop)
    fitter.fit(overfitting())
    if written == "after fit":
        fitter.save_checkpoint(last.best_model_path)
    resumed = MLP(lr=0.02).prepare(DATA)
    torch.manual_seed(1)
    trainer(tmp_path, max_epochs=30).fit(resumed, ckpt_path=last.best_model_path, weights_only=True)
    assert torch.equal(resumed.probabilities(), straight.probabilities())
    torch.testing.assert_close(resumed._kept.latest, kept.latest, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["gcn", "fairwalk", "fairvgnn"])
def test_gradients_are_clipped_in_mixed_precision(tmp_path, name):
    def moved(limit):
        model = resolve("backend", briefly(name)).prepare(DATA)
        model.weight_decay = 0.0
        before = list(model.parameters())[-1].detach().clone()
        trainer(tmp_path, precision="bf16-mixed", gradient_clip_val=limit).fit(model)
        return (list(model.parameters())[-1] - before).norm()

    # Adam's steps do not depend on the gradient's size until it is far below its epsilon.
    assert moved(1e-12) < moved(1.0) / 100
