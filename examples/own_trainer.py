"""Fit one of faircover's backends with a Lightning Trainer of your own, then calibrate."""

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import EarlyStopping

from faircover import ConformalPredictor, Split, TrainingData, TrainingSettings, resolve


def main() -> None:
    data = resolve("dataset", "synthetic").load()
    split = Split.random(data.labels, seed=0)

    # from_split hides the pool's labels: a model that saw them would void the guarantee.
    model = resolve("backend", "graphsage:hidden=32")
    model.prepare(TrainingData.from_split(data, split), TrainingSettings(batch_size=256))

    trainer = Trainer(
        devices=1,
        max_epochs=20,
        callbacks=[EarlyStopping("val_loss")],
        logger=False,
        enable_checkpointing=False,
    )
    trainer.fit(model)
    probabilities = model.probabilities()

    def rows(nodes):
        return probabilities[nodes], data.labels[nodes], data.groups.take(nodes)

    calibration, test = split.pool.chunk(2)
    predictor = ConformalPredictor(alpha=0.1, strategy="per_group", classes=data.classes)
    predictor.calibrate(*rows(calibration))
    print(predictor.audit(*rows(test)))


if __name__ == "__main__":
    main()
