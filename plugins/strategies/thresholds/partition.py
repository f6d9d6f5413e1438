"""A conformal threshold within each part of a partition of the rows."""

from collections.abc import Sequence

import torch
from torch import Tensor

from faircover.core.threshold import threshold_warnings
from faircover.core.warnings import first_few
from faircover.plugin_api import conformal_threshold


def thresholds_within(
    scores: Tensor, parts: Tensor, names: Sequence[str], alpha: float
) -> tuple[Tensor, list[str]]:
    """Each part's threshold, and the warnings about them. ``parts`` indexes ``names``, such as
    "the group 'b'".
    """
    sizes = parts.bincount(minlength=len(names)).tolist()
    keys = parts.to(torch.int16) if len(names) < 2**15 else parts  # narrow keys get a radix sort
    order = torch.from_numpy(keys.numpy().argsort(kind="stable")) if keys.is_cpu else keys.argsort()
    thresholds, warnings = [], []
    for name, part in zip(names, scores[order].split(sizes), strict=True):
        thresholds.append(conformal_threshold(part, alpha))
        warnings += threshold_warnings(part, thresholds[-1], alpha, name)
    return torch.tensor(thresholds, dtype=torch.float64), first_few(warnings)
