"""Add prediction sets to a PyG model of your own, with one callback."""

from tempfile import TemporaryDirectory

import torch
from pytorch_lightning import LightningModule, Trainer, seed_everything
from pytorch_lightning.callbacks import ModelCheckpoint
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCN
from torch_geometric.utils import index_to_mask

from faircover import ConformalPredictor, Split, resolve
from faircover.lightning import ConformalCallback, Nodes, load_predictor


class Model(LightningModule):
    def __init__(self, features, classes):
        super().__init__()
        self.network = GCN(features, 32, num_layers=2, out_channels=classes, dropout=0.5)

    def forward(self, x, edge_index):
        return self.network(x, edge_index)

    def loss(self, graph, mask):
        return cross_entropy(self(graph.x, graph.edge_index)[mask], graph.y[mask])

    def training_step(self, graph):
        return self.loss(graph, graph.train_mask)

    def validation_step(self, graph):
        self.log("val_loss", self.loss(graph, graph.val_mask), batch_size=1)

    def test_step(self, graph):
        self.log("test_loss", self.loss(graph, graph.test_mask), batch_size=1)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.02)


def main(folder: str) -> None:
    seed_everything(0)
    data = resolve("dataset", "synthetic").load()
    graph = Data(data.x, data.edge_index, y=data.labels, group=data.groups.codes)

    # Calibration nodes are a fourth part: validation nodes choose the checkpoint.
    split = Split.random(data.labels)
    parts = split.train, split.validation, *split.pool.chunk(2)
    for name, nodes in zip(("train", "val", "calibration", "test"), parts, strict=True):
        graph[f"{name}_mask"] = index_to_mask(nodes, graph.num_nodes)
    loader = DataLoader([graph])

    conformal = ConformalCallback(
        ConformalPredictor(alpha=0.1, score="aps", strategy="per_group"),
        calibration=loader,
        read=Nodes(calibration="calibration_mask", test="test_mask", groups="group"),
    )
    best = ModelCheckpoint(folder, monitor="val_loss")
    trainer = Trainer(devices=1, max_epochs=30, callbacks=[conformal, best], logger=False)
    trainer.fit(Model(graph.num_features, len(data.classes)), loader, loader)
    trainer.test(dataloaders=loader, ckpt_path="best")
    print(conformal.report)
    print(load_predictor(best.best_model_path).summary())


if __name__ == "__main__":
    with TemporaryDirectory() as checkpoints:
        main(checkpoints)
