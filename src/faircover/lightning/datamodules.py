"""Lets PyG's data modules, such as ``LightningNodeData``, serve a trainer of either package."""

from faircover.plugins.backends.shared.packages import of_both_packages, unified


def open_to_both_packages() -> None:
    """PyG builds them on ``lightning`` if it is installed, which the other trainer refuses."""
    if unified is None:
        return
    from torch_geometric.data.lightning.datamodule import LightningDataModule

    if LightningDataModule.__bases__ == (unified.LightningDataModule,):
        LightningDataModule.__bases__ = (of_both_packages("LightningDataModule"),)
