from pathlib import Path

import pytest
import torch
from lightning_models import (
    Classifier,
    by_hand,
    columns,
    loaders,
    table,
    threshold,
    trainer,
    two_processes,
)
from pytorch_lightning import LightningModule
from pytorch_lightning.callbacks import ModelCheckpoint
from torch.multiprocessing.spawn import ProcessRaisedException
from torch.utils.data import DataLoader, DistributedSampler, Subset, TensorDataset
from torchmetrics import MetricCollection

from faircover import ConformalPredictor, InputError, audit
from faircover.lightning import (
    ConformalCallback,
    Coverage,
    CoverageGap,
    FairnessGap,
    Fields,
    SizeGap,
    load_predictor,
)


def expected_report(module, with_ids, **settings):
    logits, labels, groups, ids = columns(module, "test")
    return by_hand(module, with_ids, **settings).audit(logits, labels, groups, ids=ids).to_dict()


def test_spawned_fit_hands_back_the_predictor_and_saves_it(tmp_path):
    data, module, best = loaders(), Classifier(), ModelCheckpoint(monitor="worse")
    conformal = ConformalCallback(ConformalPredictor(), data["calibration"], Fields(0, 1, 2, 3))
    fitter = trainer(tmp_path, conformal, best, **two_processes("spawn"))
    fitter.fit(module, data["train"], data["validation"])
    conformal._calibration = None  # so that the children's predictor must serve
    predictor = conformal.predictor_for(module)
    assert predictor.summary().to_dict()["rows"] == 201
    assert threshold(predictor) == pytest.approx(threshold(by_hand(module)), abs=1e-6)
    saved = by_hand(Classifier.load_from_checkpoint(best.best_model_path))
    assert threshold(load_predictor(best.best_model_path)) == pytest.approx(threshold(saved), 1e-6)


def test_the_best_checkpoint_is_tested_while_the_parent_keeps_the_last_weights(tmp_path):
    data, module, best = loaders(), Classifier(), ModelCheckpoint(monitor="worse")
    conformal = ConformalCallback(ConformalPredictor(), data["calibration"], Fields(0, 1, 2, 3))
    fitter = trainer(tmp_path, conformal, best, **two_processes())
    fitter.fit(module, data["train"], data["validation"])
    (logged,) = fitter.test(module, data["test"], ckpt_path="best", verbose=False)
    expected = expected_report(Classifier.load_from_checkpoint(best.best_model_path), True)
    assert conformal.report.to_dict() == expected
    assert logged["conformal/mean_size"] == pytest.approx(expected["mean_size"])
    last = pytest.approx(threshold(by_hand(module)), abs=1e-6)
    assert threshold(conformal.predictor_for(module)) == last


@pytest.mark.parametrize("batch_size", [32, 25], ids=["padding ends a batch", "padding is alone"])
def test_padding_is_dropped_without_ids(tmp_path, batch_size):
    data, module = loaders(batch_size), Classifier()
    rows = data["calibration"].dataset

    def sharded():
        return DataLoader(rows, batch_size, sampler=DistributedSampler(rows))

    conformal = ConformalCallback(ConformalPredictor(score="lac"), sharded, Fields(groups=2))
    trainer(tmp_path, conformal, **two_processes()).test(module, data["test"], verbose=False)
    assert conformal.predictor_for(module).summary().to_dict()["rows"] == 201
    assert conformal.report.to_dict() == expected_report(module, False, score="lac")


def test_rows_that_every_rank_reads_need_ids(tmp_path):
    def run(read):
        conformal = ConformalCallback(ConformalPredictor(), loaders()["calibration"], read)
        tester = trainer(tmp_path, conformal, use_distributed_sampler=False, **two_processes())
        tester.test(Classifier(), loaders()["test"], verbose=False)
        return conformal.report

    assert run(Fields(ids=3)).rows == 101
    with pytest.raises(ProcessRaisedException, match="give the rows ids"):
        run(Fields())


class Witnessed(ConformalCallback):
    """Writes down each rank's refusal, and keeps the rank alive until the other has one too."""

    def _witnessed(self, hook, trainer, *arguments):
        try:
            hook(trainer, *arguments)
        except InputError as error:
            Path(trainer.default_root_dir, f"rank {trainer.global_rank}").write_text(str(error))
            torch.distributed.barrier()
            raise

    def on_train_batch_start(self, *arguments):
        self._witnessed(super().on_train_batch_start, *arguments)

    def on_test_epoch_end(self, *arguments):
        self._witnessed(super().on_test_epoch_end, *arguments)


def test_a_row_that_only_the_second_rank_trained_on_stops_both(tmp_path):
    calibration = DataLoader(Subset(table(), [1, *range(300, 400)]), 32)
    conformal = Witnessed(ConformalPredictor(), calibration, Fields(ids=3))
    train, module = list(loaders()["train"].dataset), Classifier()
    module.train_dataloader = lambda: DataLoader(
        train, 32, sampler=DistributedSampler(train, shuffle=False)
    )
    fitter = trainer(tmp_path, conformal, limit_val_batches=0, **two_processes())
    with pytest.raises(ProcessRaisedException):
        fitter.fit(module)
    for rank in (0, 1):
        assert (tmp_path / f"rank {rank}").read_text().startswith("1 of the 101 calibration rows")


def test_a_test_batch_that_one_rank_cannot_read_stops_both(tmp_path):
    def read(module, batch):
        return {"logits": module(batch[0]), "labels": batch[1][: 3 if 462 in batch[3] else None]}

    conformal = Witnessed(ConformalPredictor(), loaders()["calibration"], read)
    tester = trainer(tmp_path, conformal, **two_processes())
    with pytest.raises(ProcessRaisedException):
        tester.test(Classifier(), loaders()["test"], verbose=False)
    for rank in (0, 1):
        assert "labels has 3 rows" in (tmp_path / f"rank {rank}").read_text()


class Logging(LightningModule):
    def __init__(self):
        super().__init__()
        self.coverage = Coverage(3)
        self.gaps = MetricCollection(
            {
                "coverage_gap": CoverageGap(3, 2),
                "size_gap": SizeGap(3, 2),
                "odds": FairnessGap("equalized_odds", 3, 2),
            }
        )

    def test_step(self, batch):
        assert (batch[2] == self.global_rank).all()
        self.coverage.update(*batch)
        self.gaps.update(*batch)
        self.log("coverage", self.coverage)
        self.log_dict(self.gaps)


def test_logged_metrics_pool_ranks_that_each_see_one_group(tmp_path):
    x, labels, _, ids = table().tensors
    rows = x > 0.5 * (ids[:, None] % 2), labels, ids % 2
    loader = DataLoader(TensorDataset(*rows), 50)
    (logged,) = trainer(tmp_path, **two_processes()).test(Logging(), loader, verbose=False)
    report = audit(*rows, "equalized_odds")
    expected = [report.coverage, report.coverage_gap, report.size_gap]
    expected.append(report.metrics["equalized_odds"]["gap"])
    found = [logged[name] for name in ("coverage", "coverage_gap", "size_gap", "odds")]
    torch.testing.assert_close(found, expected, atol=1e-6, rtol=0)
