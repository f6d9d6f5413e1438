"""A data set."""

from dataclasses import dataclass

import torch

from faircover import Dataset, Groups, InputError, NodeData

_CLASSES = ("low", "middle", "high")


@dataclass
class TwoTowns(Dataset):
    """Households along a road, each linked to the two on either side, and their income band.

    Neighbours have similar incomes. The last third live in the south, where records are noisier.
    """

    households: int = 3000
    seed: int = 0

    def __post_init__(self) -> None:
        if self.households < 30:
            raise InputError(f"households must be at least 30, got {self.households}")

    def load(self) -> NodeData:
        random, count = torch.Generator().manual_seed(self.seed), self.households
        place = torch.arange(count)
        south = place >= 2 * count / 3
        income = (place / 15).sin() + 0.3 * torch.randn(count, generator=random)
        noise = torch.randn(count, 4, generator=random) * torch.where(south, 4.0, 0.7)[:, None]
        pairs = torch.cat([torch.stack([place[:-step], place[step:]]) for step in (1, 2)], dim=1)
        return NodeData(
            name="two_towns (generated)",
            x=income[:, None] + noise,
            edge_index=torch.cat([pairs, pairs.flip(0)], dim=1).unique(dim=1),
            labels=torch.bucketize(income, torch.tensor([-0.4, 0.4])),
            classes=_CLASSES,
            groups=Groups.from_values({"town": ["south" if s else "north" for s in south]}),
            notes=("Generated data: it describes no real people.",),
        )
