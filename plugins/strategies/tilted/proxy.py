"""What a row's probabilities and features say about its label and its group.

Arrays have the rows last. Prediction adds in a fixed order, with ``total`` and ``combine``: matrix
products and ``sum`` pick their order by the shape of the batch, which would change the last bit of
a score, and now and then a set.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from scipy.optimize import minimize, minimize_scalar

from faircover.core.data.columns import as_text, factorize, fold
from faircover.core.rates.bounds import Array
from faircover.plugin_api import Rows

_FLOORS = (1e-100, 1e-7, 1e-4, 1e-2)
_RECALIBRATION_ROWS = 2000
_SMALLEST_CHANCE = 1e-4
_LEAST_SIGNAL = 0.05
_MOST_LEVELS = 32
_FEWEST_ROWS = 10  # rarer values teach nothing, and might identify a person in the saved file
_MOST_CODES = 12
_FARTHEST = 5.0

Coding = dict[str, dict[str, Any]]


def total(parts: Iterable[Array]) -> Array:
    return np.asarray(sum(parts, 0.0))


def combine(weights: Array, columns: Iterable[Array]) -> Array:
    """``weights @ columns``, where ``weights`` is a vector or a matrix."""
    return total(w[..., None] * column for w, column in zip(weights.T, columns, strict=True))


def softmax(logits: Array) -> Array:
    """Over the first axis."""
    odds = np.exp(np.ascontiguousarray(logits - logits.max(axis=0)))
    shares: Array = odds / total(odds)
    return shares


@dataclass(frozen=True)
class Proxy:
    """Recalibrated probabilities, and a logistic model of the group given them and the label.

    The label's chance is proportional to ``(probability + floor) ** power``. Results have the
    rows on their last axis.
    """

    floor: float
    power: float
    coding: Coding
    slopes: Array
    label_effects: Array

    @classmethod
    def fit(cls, rows: Rows) -> Self:
        labels, groups = rows.labels.cpu().numpy(), rows.groups.codes.cpu().numpy()
        floor, power = _recalibrate(_columns(rows), labels)
        coding = learn_coding(rows.features or {})
        chances = _chances(_columns(rows), floor, power)
        inputs = np.array(_inputs(chances, rows, coding))
        centre = inputs.mean(axis=1)
        whitening = _whitening(inputs - centre[:, None])
        slopes, effects = _fit_groups(
            whitening @ (inputs - centre[:, None]), chances, labels, groups, len(rows.groups.names)
        )
        slopes = slopes @ whitening
        return cls(floor, power, coding, slopes, effects - (slopes @ centre)[:, None])

    def read(self, rows: Rows) -> tuple[Array, Array]:
        """P(label | row), ``(classes, rows)``, and P(group | label, row), with groups first."""
        chances = _chances(_columns(rows), self.floor, self.power)
        logits = combine(self.slopes, _inputs(chances, rows, self.coding))
        return chances, softmax(logits[:, None, :] + self.label_effects[:, :, None])

    def joint(self, rows: Rows, use_groups: bool) -> Array:
        """P(group, label | what is known of the row): ``(groups, classes, rows)``."""
        chances, given_label = self.read(rows)
        joint: Array = chances * given_label
        if use_groups:
            in_group = np.arange(len(joint))[:, None] == rows.groups.codes.cpu().numpy()
            joint = (joint + 1e-300) * in_group[:, None, :]
            joint /= total(total(joint))
        return joint


def with_imputed_labels(rows: Rows, labelled: Rows) -> Rows:
    """Draw each row a label from its probabilities, as ``labelled`` rows recalibrate them."""
    known = labelled.labels.cpu().numpy()
    floor, power = _recalibrate(_columns(labelled), known) if len(known) else (_FLOORS[0], 1.0)
    chances = _chances(_columns(rows), floor, power)
    # Not the rows' own draws: equal rows would all get one label.
    draws = np.random.default_rng(rows.seed % 2**64).random(len(rows))
    labels = torch.from_numpy((chances.cumsum(axis=0)[:-1] < draws).sum(axis=0))
    return replace(rows, known_labels=labels.to(rows.probabilities.device))


def _columns(rows: Rows) -> Array:
    return np.ascontiguousarray(rows.probabilities.cpu().numpy().T, dtype=float)


def _chances(probabilities: Array, floor: float, power: float) -> Array:
    return softmax(power * np.log(probabilities + floor))


def _inputs(chances: Array, rows: Rows, coding: Coding) -> list[Array]:
    return [*chances, *np.log(chances + _SMALLEST_CHANCE), *encode(rows.features or {}, coding)]


def _recalibrate(probabilities: Array, labels: Array) -> tuple[float, float]:
    """The likeliest floor and power: the tilt reads chances literally, zeros included."""
    probabilities, labels = probabilities[:, :_RECALIBRATION_ROWS], labels[:_RECALIBRATION_ROWS]

    def loss(log_power: float, floor: float) -> float:
        chances = _chances(probabilities, floor, np.exp(log_power))
        return -float(np.log(chances[labels, np.arange(len(labels))] + 1e-300).mean())

    fits = {
        floor: minimize_scalar(loss, bounds=(-4, 3), args=(floor,), options={"xatol": 0.02})
        for floor in _FLOORS
    }
    floor = min(fits, key=lambda floor: fits[floor].fun)
    return floor, float(np.exp(fits[floor].x))


def _whitening(centred: Array) -> Array:
    """A map to uncorrelated inputs of variance 1, without the directions that hardly vary."""
    spread = centred.std(axis=1)
    spread[spread < 1e-9] = np.inf
    scaled = centred / spread[:, None]
    variances, directions = np.linalg.eigh(scaled @ scaled.T / scaled.shape[1])
    kept = variances > 1e-3
    whitening: Array = (directions[:, kept] / np.sqrt(variances[kept])).T / spread
    return whitening


def _prior_variance(inputs: Array, members: Array) -> Array:
    """How far each group's mean inputs lie from everyone's, beyond chance (empirical Bayes).

    A group that the inputs do not predict then gets flat slopes, and so no tilt.
    """
    sizes = members.sum(axis=1) + 1
    centred = inputs - inputs.mean(axis=1, keepdims=True)
    variance = max(float((centred**2).sum()) / centred.shape[1], 1e-12)
    noise = (1 - (sizes - 1) / (centred.shape[1] + 1)) / sizes
    signal = ((members @ centred.T / sizes[:, None]) ** 2).sum(axis=1) / variance / noise - 1
    prior: Array = np.maximum(signal, _LEAST_SIGNAL) * noise * max(len(inputs), 1) / variance
    return prior


def _fit_groups(
    inputs: Array, chances: Array, labels: Array, groups: Array, count: int
) -> tuple[Array, Array]:
    """Ridge logistic regression: slopes ``(groups, inputs)`` and effects ``(groups, classes)``."""
    members = (np.arange(count)[:, None] == groups).astype(float)
    truth = (np.arange(len(chances))[:, None] == labels).astype(float)
    sizes = members.sum(axis=1) + 0.5
    design = np.vstack([inputs, truth, np.ones(len(labels))])
    priors = [_prior_variance(inputs, members), _prior_variance(truth - chances, members)]
    widths = [len(inputs), len(truth), 1]
    precision = 1 / np.repeat(np.stack([*priors, np.ones(count)], axis=1), widths, axis=1)
    unit = 1 / np.sqrt(precision + np.outer(sizes, (design**2).mean(axis=1)))
    base = np.log(sizes)[:, None]

    def loss(flat: Array) -> tuple[float, Array]:
        weights = unit * flat.reshape(unit.shape)
        fitted = softmax(base + weights @ design)
        value = -np.log(fitted[groups, np.arange(len(groups))] + 1e-300).sum()
        gradient = (fitted - members) @ design.T + precision * weights
        return value + (precision * weights**2).sum() / 2, (unit * gradient).ravel()

    found = minimize(
        loss,
        np.zeros(unit.size),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": 60, "gtol": 0.02},
    ).x
    slopes, effects, intercepts = np.split(
        unit * found.reshape(unit.shape), np.cumsum(widths)[:2], 1
    )
    return slopes, effects + intercepts + base


def learn_coding(features: Mapping[str, Array]) -> Coding:
    """For each column, its common ``levels`` and, if it holds numbers, their centre and spread."""
    coding: Coding = {}
    for name, column in sorted(features.items()):
        numbers, texts = _numbers(column), _texts(column)
        counts = Counter(texts.tolist())
        known = numbers[~np.isnan(numbers)]
        numeric = len(known) >= max(_FEWEST_ROWS, 0.9 * (len(column) - counts[""]))
        # A few whole numbers may be codes with no order.
        if numeric and (len(counts) > _MOST_CODES or (known % 1).any()):
            counts.clear()
        common = sorted(counts, key=lambda text: (-counts[text], text))[:_MOST_LEVELS]
        coding[name] = {"levels": [text for text in common if counts[text] >= _FEWEST_ROWS]}
        if numeric:
            coding[name] |= {"centre": float(known.mean()), "spread": float(known.std()) or 1.0}
    return coding


def encode(features: Mapping[str, Array], coding: Coding) -> list[Array]:
    """Columns of numbers. Among numbers, anything else is missing; new text matches no level."""
    encoded = []
    for name, code in sorted(coding.items()):
        if code["levels"]:
            texts = _texts(features[name])
            encoded += [(texts == level).astype(float) for level in code["levels"]]
        if "centre" in code:
            scaled = (_numbers(features[name]) - code["centre"]) / code["spread"]
            encoded += [np.nan_to_num(scaled).clip(-_FARTHEST, _FARTHEST), 1.0 * np.isnan(scaled)]
    return encoded


def _texts(column: Array) -> Array:
    codes, values = factorize(column)
    texts: Array = np.array([fold(as_text(value) or "") for value in values], object)[codes]
    return texts


def _numbers(column: Array) -> Array:
    """NaN for what is not a finite number.

    Rounded to float32, so that such a column keeps its values on a trip through a text file.
    """
    if column.dtype.kind not in "iuf":
        codes, values = factorize(column)
        column = np.array([_number(as_text(value)) for value in values])[codes]
    with np.errstate(over="ignore"):
        numbers = column.astype(float).astype(np.float32).astype(float)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _number(text: str | None) -> float:
    try:
        return float(text or "")
    except ValueError:
        return math.nan
