"""Rows that serve twice are refused, and rows that only look so are not."""

import numpy as np
import pytest
import torch
from lightning_models import PARTS, Classifier, loaders, table, trainer
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from simulated import most
from torch.utils.data import DataLoader, Subset, TensorDataset, WeightedRandomSampler

from faircover import ConformalPredictor, InputError
from faircover.lightning import ConformalCallback, Fields
from faircover.lightning.row_keys import RowKeys

ROWS = table()
BY_ID, WITHOUT_IDS = Fields(groups=2, ids=3), Fields(groups=2)


def shared(rows):
    return DataLoader(Subset(ROWS, rows), 64)


def joined(rows):
    return DataLoader(Subset(ROWS, rows[:50]) + Subset(ROWS, rows[50:]), 64)


def copied(rows):
    return DataLoader(TensorDataset(*ROWS[list(rows)]), 64)


def renumbered(rows):
    return DataLoader(TensorDataset(*ROWS[list(rows)][:3], torch.arange(len(rows))), 64)


def augmented(rows):
    def noisy(items):
        x, *rest = torch.utils.data.default_collate(items)
        return x + 0.1 * torch.randn_like(x), *rest

    return DataLoader(copied(rows).dataset, 64, collate_fn=noisy)


def callback(calibration, read=BY_ID):
    return ConformalCallback(ConformalPredictor(), calibration, read)


@pytest.mark.parametrize(
    ("train", "calibration", "read", "count", "steps"),
    [
        (shared, shared, WITHOUT_IDS, 1, 0),
        (joined, joined, WITHOUT_IDS, 1, 0),
        (copied, copied, BY_ID, 1, 0),
        (copied, copied, WITHOUT_IDS, 60, 0),
        (renumbered, renumbered, BY_ID, 60, 0),
        (copied, copied, lambda m, b: {"logits": m(b[0]), "labels": b[1]}, 60, 0),
        (augmented, copied, BY_ID, 1, 4),
    ],
)
def test_calibration_rows_that_train(tmp_path, train, calibration, read, count, steps):
    conformal = callback(calibration([*range(200 - count, 200), *range(300, 400)]), read)
    fitter = trainer(tmp_path, conformal, limit_val_batches=0)
    with pytest.raises(
        InputError, match=f"{count} of the {count + 100} calibration rows are also t"
    ):
        fitter.fit(Classifier(), train(range(200)))
    assert fitter.global_step == steps


def test_one_person_in_both_parts(tmp_path):
    rows = [{"x": x, "y": y, "who": f"person {i % 399}"} for x, y, _, i in ROWS]
    conformal = callback(DataLoader(rows[200:400], 64), Fields("x", "y", ids="who"))
    module = Classifier()
    module.training_step = lambda batch: Classifier.training_step(module, [batch["x"], batch["y"]])
    with pytest.raises(InputError, match="1 of the 200 calibration rows are also training rows"):
        trainer(tmp_path, conformal, limit_val_batches=0).fit(module, DataLoader(rows[:200], 64))


def test_a_loader_that_comes_in_a_later_epoch(tmp_path):
    module = Classifier()
    module.train_dataloader = lambda: copied(range(200 + 70 * (module.current_epoch == 2)))
    options = {"reload_dataloaders_every_n_epochs": 1, "limit_val_batches": 0, "max_epochs": 9}
    with pytest.raises(InputError, match="10 of the 201 calibration rows"):
        trainer(tmp_path, callback(copied(PARTS["calibration"])), **options).fit(module)
    assert module.current_epoch == 2


class Scheduled(Classifier):
    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
        return {"optimizer": optimizer, "lr_scheduler": schedule, "monitor": "worse"}


@pytest.mark.parametrize("sanity_steps", [2, 0])
@pytest.mark.parametrize("chooser", [ModelCheckpoint, EarlyStopping, None])
def test_validation_rows_that_choose(tmp_path, chooser, sanity_steps):
    data, choosers = loaders(), [chooser(monitor="worse")] if chooser else []
    conformal = callback(data["validation"], WITHOUT_IDS)
    fitter = trainer(tmp_path, conformal, *choosers, num_sanity_val_steps=sanity_steps)
    name = chooser.__name__ if chooser else "ReduceLROnPlateau"
    with pytest.raises(InputError, match=f"60 of the 60 .* validation rows.* through {name}"):
        fitter.fit(Classifier() if chooser else Scheduled(), data["train"], data["validation"])
    assert fitter.global_step == (0 if sanity_steps else len(data["train"]))


class Logging(Classifier):
    def training_step(self, batch):
        self.log("train_loss", loss := super().training_step(batch))
        return loss

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.log("worse", 1.0)


@pytest.mark.parametrize("monitor", [None, "train_loss", "worse/dataloader_idx_0"])
def test_validation_rows_that_choose_nothing_may_calibrate(tmp_path, monitor):
    data, module = loaders(), Logging()
    conformal = callback(data["calibration"])
    fitter = trainer(tmp_path, conformal, ModelCheckpoint(monitor=monitor))
    fitter.fit(module, data["train"], [data["validation"], data["calibration"]])
    assert conformal.predictor_for(module).summary().warnings == []


@pytest.mark.parametrize(
    ("loader", "read", "count"),
    [(shared, WITHOUT_IDS, 1), (copied, BY_ID, 1), (copied, WITHOUT_IDS, 60)],
)
def test_test_rows_that_trained_or_calibrated(tmp_path, loader, read, count):
    module, conformal = Classifier(), callback(loader(PARTS["calibration"]), read)
    fitter = trainer(tmp_path, conformal, max_epochs=1, limit_val_batches=0)
    fitter.fit(module, loader(PARTS["train"]))
    for part, name in (("train", "training"), ("calibration", "calibration")):
        test = loader([*PARTS[part][:count], *PARTS["test"]])
        with pytest.raises(InputError, match=f"{count} of the {len(test.dataset)} test .* {name}"):
            fitter.test(module, test, verbose=False)


@pytest.mark.parametrize("order", ["as drawn", "sorted", "cyclic"])
def test_ids_that_restart_in_each_loader_raise_no_alarm(tmp_path, order):
    torch.manual_seed(0)

    def loader(rows):
        numbers = torch.arange(rows)
        labels = {"as drawn": torch.randint(3, (rows,)), "sorted": 3 * numbers // rows}
        labels = labels.get(order, numbers % 3)
        x = torch.randn(rows, 3) + torch.eye(3)[labels]
        return DataLoader(TensorDataset(x, labels, numbers % 2, numbers), 64, shuffle=True)

    module, conformal = Classifier(), callback(loader(120))
    fitter = trainer(tmp_path, conformal, ModelCheckpoint(monitor="worse"))
    fitter.fit(module, loader(200), loader(120))
    fitter.test(module, loader(120), verbose=False)
    assert conformal.report.rows == 120


def test_rows_that_a_sampler_gives_no_weight_are_not_trained_on(tmp_path):
    sampler = WeightedRandomSampler((torch.arange(562) < 200).float(), 400)
    module, conformal = Classifier(), callback(shared(PARTS["calibration"]), WITHOUT_IDS)
    fitter = trainer(tmp_path, conformal, limit_val_batches=0)
    fitter.fit(module, DataLoader(ROWS, 64, sampler=sampler))
    assert conformal.predictor_for(module).summary().rows == 201


def test_separate_rows_are_refused_at_most_once_in_a_thousand():
    """With inputs of few or many values, rare classes, and ids that restart or are lacking."""
    random, trials, refused = np.random.default_rng(0), 4000, 0
    for trial in range(trials):
        values, rare = int(10 ** random.uniform(0, 5)), random.choice([0.01, 0.1, 0.5])
        parts = []
        for rows in (10 ** random.uniform(1.3, 3, 2)).astype(int):
            labels = (random.random(rows) < rare).astype(int)
            ids = np.arange(rows) if trial % 2 else None
            parts.append(RowKeys(ids, labels, random.integers(values, size=rows)))
        refused += parts[0].count_among(parts[1], augmented=True) > 0
    assert refused <= min(trials / 1000, most(trials, 1e-4))
