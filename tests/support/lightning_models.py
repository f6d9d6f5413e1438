"""Small Lightning modules and data, in a module that spawned processes can import."""

from datetime import timedelta

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.strategies import DDPStrategy
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Subset, TensorDataset

from faircover import ConformalPredictor

PARTS = {
    "train": range(200),
    "validation": range(200, 260),
    "calibration": range(260, 461),
    "test": range(461, 562),
}


def table():
    """Rows of (x, label, group, id)."""
    random = torch.Generator().manual_seed(0)
    labels = torch.randint(3, (562,), generator=random)
    x = torch.randn(562, 3, generator=random) + 1.5 * nn.functional.one_hot(labels)
    return TensorDataset(x, labels, torch.randint(2, (562,), generator=random), torch.arange(562))


def loaders(batch_size=32):
    rows = table()
    return {name: DataLoader(Subset(rows, part), batch_size) for name, part in PARTS.items()}


class Classifier(LightningModule):
    """Its logged ``worse`` rises with the epoch, so the best checkpoint is the first."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(
            nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.3), nn.Linear(8, 3)
        )

    def forward(self, x):
        return self.layers(x)

    def training_step(self, batch):
        return cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("worse", float(self.current_epoch), sync_dist=True)

    def test_step(self, batch, batch_idx, dataloader_idx=0):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def trainer(folder, *callbacks, **options):
    quiet = {
        "max_epochs": 2,
        "accelerator": "cpu",
        "logger": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "enable_checkpointing": any(hasattr(c, "best_model_path") for c in callbacks),
    }
    return Trainer(default_root_dir=folder, callbacks=list(callbacks), **quiet | options)


def two_processes(start_method="fork"):
    strategy = DDPStrategy(start_method=start_method, timeout=timedelta(seconds=120))
    return {"devices": 2, "strategy": strategy}


def columns(module, part):
    """One part's logits, labels, groups and ids, computed without the callback."""
    x, *rest = table()[list(PARTS[part])]
    with torch.no_grad():
        return module.eval()(x), *rest


def by_hand(module, with_ids=True, **settings):
    logits, labels, groups, ids = columns(module, "calibration")
    predictor = ConformalPredictor(logits=True, **settings)
    return predictor.calibrate(logits, labels, groups, ids=ids if with_ids else None)


def threshold(predictor):
    return predictor.summary().to_dict()["threshold"]
