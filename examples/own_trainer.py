"""Fit one of faircover's backends with your own Trainer, and enforce a metric chosen by name.

python own_trainer.py equal_opportunity
"""

import sys

from pytorch_lightning import Trainer, seed_everything
from pytorch_lightning.callbacks import EarlyStopping

from faircover import ConformalPredictor, Split, TrainingData, TrainingSettings, resolve
from faircover.lightning import ConformalCallback


def main(metric: str = "demographic_parity") -> None:
    seed_everything(0)
    data = resolve("dataset", "synthetic").load()
    split = Split.random(data.labels, seed=0)
    calibration, test = split.pool.chunk(2)

    # from_split hides the pool's labels: a model that saw them would void the guarantee.
    model = resolve("backend", "graphsage:hidden=32")
    model.prepare(TrainingData.from_split(data, split), TrainingSettings(batch_size=256))

    # The backend's predict_step gives logits, labels, groups and ids, so read= is not needed.
    conformal = ConformalCallback(
        ConformalPredictor(alpha=0.1, strategy="certified", metric=metric, closeness=0.15),
        calibration=model.loader(calibration, data.labels),
    )
    trainer = Trainer(
        devices=1,
        max_epochs=20,
        callbacks=[EarlyStopping("val_loss"), conformal],
        logger=False,
        enable_checkpointing=False,
    )
    trainer.fit(model)
    print(conformal.predictor_for(model).summary())
    trainer.test(model, model.loader(test, data.labels))
    print(conformal.report)


if __name__ == "__main__":
    main(*sys.argv[1:])
