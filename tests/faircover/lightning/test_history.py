"""What the callback knows of weights that were trained elsewhere, and several callbacks at once."""

import json
from pathlib import Path

import pytest
import torch
from lightning_models import Classifier, by_hand, columns, loaders, table, threshold, trainer
from pytorch_lightning.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader, Subset, TensorDataset

from faircover import ConformalPredictor, FaircoverWarning, InputError
from faircover.lightning import ConformalCallback, Fields, load_predictor

RELEASED = Path(__file__).with_name("released")
BY_ID, BY_POSITION = Fields(groups=2, ids=3), Fields(groups=2)
DATA = loaders()


def callback(part, read=BY_ID, alpha=0.1, **options):
    return ConformalCallback(ConformalPredictor(alpha), DATA[part], read, **options)


def first_checkpoint(folder, *callbacks, **options):
    best = ModelCheckpoint(folder, monitor="worse", **options)
    trainer(folder, *callbacks, best).fit(Classifier(), DATA["train"], DATA["validation"])
    return best.best_model_path


def some(*rows):
    return DataLoader(Subset(table(), [row for part in rows for row in part]), 32)


@pytest.mark.parametrize("read", [BY_ID, BY_POSITION], ids=["by id", "without ids"])
def test_what_was_seen_follows_the_weights(tmp_path, read, forget):
    path = first_checkpoint(tmp_path, callback("calibration", read))
    module = Classifier.load_from_checkpoint(path)
    partly = ConformalCallback(ConformalPredictor(), some(range(80), range(300, 400)), read)
    with pytest.raises(InputError, match="80 of the 180 calibration rows are also training"):
        partly.predictor_for(module)
    with pytest.raises(InputError, match="200 of the 200 calibration rows are also training"):
        trainer(tmp_path, callback("train", read)).fit(module, DATA["test"], DATA["validation"])

    forget()  # in another process, a whole part is still known
    with pytest.raises(InputError, match="200 of the 200 calibration rows are also training"):
        callback("train", read).predictor_for(module, checkpoint=path)
    forget()
    with pytest.raises(InputError, match=r"also validation rows, .* through ModelCheckpoint"):
        trainer(tmp_path, callback("validation", read)).test(module, DATA["test"], path, False)
    tester = trainer(tmp_path, callback("calibration", read))
    with pytest.raises(InputError, match="200 of the 200 test rows are also training rows"):
        tester.test(module, DATA["train"], path, False)
    assert tester.test(module, DATA["test"], path, False)[0]["conformal/coverage"] > 0.8


def test_weights_whose_fit_was_refused_stay_refused(tmp_path):
    late = DataLoader(list(some(range(200), range(260, 270)).dataset), 32)
    module, fitter = Classifier(), trainer(tmp_path, callback("calibration"), max_epochs=9)
    with pytest.raises(InputError, match="10 of the 201 calibration rows"):
        fitter.fit(module, late, DATA["validation"])
    assert fitter.global_step == len(late)
    with pytest.raises(InputError, match="10 of the 201 calibration rows"):
        trainer(tmp_path, callback("calibration")).fit(module, DATA["train"], DATA["validation"])
    trainer(tmp_path, callback("calibration")).fit(Classifier(), DATA["train"], DATA["validation"])


def test_a_checkpoint_is_the_same_whoever_was_trained_on(tmp_path):
    """Apart from the weights, their predictor, and one hash for all the rows of each part."""

    def history(*rows, ids=0):
        x, labels, groups, numbers = table()[[row for part in rows for row in part]]
        train = DataLoader(TensorDataset(x, labels, groups, numbers + ids), 32)
        fitter = trainer(tmp_path, callback("calibration"), max_epochs=1, limit_val_batches=0)
        fitter.fit(Classifier(), train)
        fitter.save_checkpoint(tmp_path / "end.ckpt")
        content = torch.load(tmp_path / "end.ckpt")
        assert content["faircover"].keys() == {"name", "weights", "predictor"}
        return content["faircover_history"]

    first, with_another = history(range(200)), history(range(199), [500])
    assert history(range(200), ids=1000) == first
    (digest,), (other,) = (found["digests"].pop("train") for found in (first, with_another))
    assert len(digest) == len(other) == 64
    assert first == with_another == {"digests": {"validation": []}, "choosers": [], "inputs": None}
    assert history(range(19))["digests"]["train"] == []


def test_two_callbacks_keep_their_logs_and_predictors_apart(tmp_path):
    alphas = {"conformal": 0.1, "conformal_2": 0.4, "loose": 0.5}
    both = [callback("calibration", alpha=alpha) for alpha in (0.1, 0.4)]
    both.append(callback("calibration", alpha=0.5, name="loose"))
    path = first_checkpoint(tmp_path, *both)
    module = Classifier.load_from_checkpoint(path)
    (logged,) = trainer(tmp_path, *both).test(module, DATA["test"], verbose=False)
    for conformal, (name, alpha) in zip(both, alphas.items(), strict=True):
        assert logged[f"{name}/coverage"] == pytest.approx(conformal.report.coverage)
        expected = pytest.approx(threshold(by_hand(module, alpha=alpha)), abs=1e-6)
        assert threshold(load_predictor(path, name)) == expected
    for name in (None, "strict"):
        with pytest.raises(InputError, match="'conformal', 'conformal_2', 'loose': pick one"):
            load_predictor(path, name)
    with pytest.raises(InputError, match="a name of its own"):
        first_checkpoint(tmp_path, both[0], callback("calibration", name="conformal"))


def opened(name):
    """Never write these files again: they stand for those that users hold."""
    path = RELEASED / f"{name}.ckpt"
    module = Classifier.load_from_checkpoint(path, weights_only=True)
    logits, _, groups, ids = columns(module, "test")
    rows = path.with_suffix(".expected").read_text().split()
    expected = torch.tensor([[digit == "1" for digit in row] for row in rows])
    return (
        path,
        module,
        lambda predictor: predictor.predict(logits, groups, ids=ids).equal(expected),
    )


def test_a_released_checkpoint_opens_and_is_saved_again_without_its_keys(tmp_path):
    path, module, gives_its_sets = opened("with_id_keys")
    assert gives_its_sets(load_predictor(path))
    partly = ConformalCallback(ConformalPredictor(), some(range(3), range(300, 400)), BY_ID)
    with pytest.raises(InputError, match="3 of the 103 calibration rows are also training rows"):
        partly.predictor_for(module, path)
    with pytest.raises(InputError, match="also validation rows"):
        callback("validation").predictor_for(module, path)

    fitter = trainer(tmp_path, callback("calibration"))
    fitter.fit(Classifier(), DATA["train"], DATA["validation"], ckpt_path=path, weights_only=True)
    fitter.save_checkpoint(tmp_path / "again.ckpt")
    history = torch.load(tmp_path / "again.ckpt")["faircover_history"]
    assert json.loads(json.dumps(history)).keys() == {"digests", "choosers", "inputs"}


@pytest.mark.parametrize(
    ("name", "rows"), [("version_0_1", range(190, 461)), ("trained_on", range(200))]
)
def test_a_released_checkpoint_whose_rows_were_trained_on_says_so(tmp_path, name, rows):
    path, module, gives_its_sets = opened(name)
    with pytest.warns(FaircoverWarning, match=f"of the {len(rows)} calibration rows") as caught:
        predictor = load_predictor(path)
    assert caught[0].message.code == "void_promise"
    for _ in range(2):
        with pytest.warns(FaircoverWarning, match="promise may not hold.* were also trained on"):
            assert gives_its_sets(predictor)
    with pytest.raises(InputError, match="were found to be training rows too"):
        ConformalCallback(ConformalPredictor(), some(rows), BY_POSITION).predictor_for(module, path)
    fresh = callback("calibration")
    trainer(tmp_path, fresh).test(Classifier(), DATA["test"], path, False, weights_only=True)
    assert fresh.report.warnings == []
