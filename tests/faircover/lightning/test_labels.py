"""Labels, groups and ids in the forms that training code gives them."""

import pytest
import torch
from lightning_models import PARTS, Classifier, loaders, table, trainer, two_processes
from torch.utils.data import DataLoader, TensorDataset

from faircover import ConformalPredictor, InputError
from faircover.lightning import ConformalCallback, Fields

X, LABELS, GROUPS, IDS = table().tensors


def loader(part, *columns):
    return DataLoader(TensorDataset(*(column[list(PARTS[part])] for column in columns)), 32)


def report(folder, *columns, read=None, ignore_index=None, **options):
    calibration, test = (loader(part, *columns) for part in ("calibration", "test"))
    conformal = ConformalCallback(
        ConformalPredictor(score="lac"),
        calibration,
        read or Fields(0, 1, 2),
        ignore_index=ignore_index,
    )
    trainer(folder, conformal, **options).test(Classifier(), test, verbose=False)
    return conformal.report.to_dict()


@pytest.mark.parametrize("labels", [LABELS.float(), LABELS[:, None], LABELS[:, None].double()])
def test_floats_and_columns_are_labels(tmp_path, labels):
    assert report(tmp_path, X, labels, GROUPS) == report(tmp_path, X, LABELS, GROUPS)


@pytest.mark.parametrize("precision", ["bf16-true", "16-true"])
def test_floats_are_read_before_the_trainer_rounds_them(tmp_path, precision):
    def function(module, batch):
        return {"logits": module(batch[0]), "labels": batch[1], "groups": batch[2], "ids": batch[3]}

    whole = LABELS, 10_001 + GROUPS, 5000 + IDS
    expected = report(tmp_path, X, *whole, read=function, precision=precision)
    assert list(expected["groups"]) == ["10001", "10002"]
    floats = [column.float() for column in whole]
    for read in (function, Fields(0, 1, 2, 3)):
        assert report(tmp_path, X, *floats, read=read, precision=precision) == expected

    def derived(module, batch):
        return function(module, batch) | {"groups": 2 * batch[2]}

    with pytest.raises(InputError, match="16-bit precision has rounded the groups"):
        report(tmp_path, X, *floats, read=derived, precision=precision)


def test_ids_that_would_round_to_those_of_training_raise_no_alarm(tmp_path):
    train, calibration = (
        loader(part, X, LABELS, GROUPS, 1e5 + IDS) for part in ("train", "calibration")
    )
    conformal, module = (
        ConformalCallback(ConformalPredictor(), calibration, Fields(ids=3)),
        Classifier(),
    )
    fitter = trainer(tmp_path, conformal, precision="bf16-true", max_epochs=1, limit_val_batches=0)
    fitter.fit(module, train)
    assert conformal.predictor_for(module).summary().rows == 201
    assert "convert_input" not in vars(fitter.precision_plugin)


@pytest.mark.parametrize("processes", [1, 2])
def test_ignored_rows_are_left_out(tmp_path, processes):
    kept = IDS % 3 > 0
    options = two_processes() if processes == 2 else {}
    found = report(tmp_path, X, LABELS.where(kept, -100), GROUPS, ignore_index=-100, **options)
    logits, is_test = Classifier().eval()(X).detach(), PARTS["test"][0] <= IDS
    calibration, test = kept & (PARTS["calibration"][0] <= IDS) & ~is_test, kept & is_test
    predictor = ConformalPredictor(score="lac", logits=True)
    predictor.calibrate(logits[calibration], LABELS[calibration], GROUPS[calibration])
    assert found == predictor.audit(logits[test], LABELS[test], GROUPS[test]).to_dict()


@pytest.mark.parametrize(
    ("labels", "strategy", "message"),
    [
        (LABELS.where(IDS != 460, -100), "marginal", "pass ignore_index=-100"),
        (LABELS + 1, "marginal", "calibration data cannot be used.*3"),
        (LABELS + 0.5, "marginal", r"calibration data cannot be used.*\.5"),
        (torch.eye(3)[LABELS], "marginal", "labels"),
        (LABELS, "per_group", "name it with groups="),
    ],
)
def test_bad_columns_are_refused_before_training(tmp_path, labels, strategy, message):
    predictor = ConformalPredictor(strategy=strategy)
    conformal = ConformalCallback(predictor, loader("calibration", X, labels), Fields())
    fitter = trainer(tmp_path, conformal, limit_val_batches=0)
    with pytest.raises(InputError, match=message):
        fitter.fit(Classifier(), loaders()["train"])
    assert fitter.global_step == 0


class Lazy(Classifier):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.LazyLinear(3)


class ReadyAfterAStep(Classifier):
    def forward(self, x):
        self.scale = x.std() if self.training else self.scale
        return self.layers(x / self.scale)


@pytest.mark.parametrize("kind", [Lazy, ReadyAfterAStep])
def test_the_early_check_leaves_alone_a_module_that_cannot_run_yet(tmp_path, kind):
    def fitted(*callbacks):
        module, fitter = kind(), trainer(tmp_path, *callbacks, limit_val_batches=0, max_epochs=1)
        fitter.fit(module, loaders()["train"])
        return module.state_dict()

    def callback(labels):
        return ConformalCallback(ConformalPredictor(), loader("calibration", X, labels), Fields())

    torch.testing.assert_close(fitted(callback(LABELS)), fitted(), rtol=0, atol=0)
    with pytest.raises(InputError, match="cannot be used"):
        fitted(callback(LABELS + 1))
