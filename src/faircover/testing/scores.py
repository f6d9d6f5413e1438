"""The conformance check for scores."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from faircover.core.data.rows import Rows
from faircover.core.interfaces.score import Score
from faircover.core.warnings import warn
from faircover.predictor.conformal import ConformalPredictor
from faircover.testing import samples
from faircover.testing.coverage import ALPHA, check_trials, expect_coverage
from faircover.testing.rules import (
    Subject,
    described,
    expect,
    global_seed,
    left_unchanged,
    reloaded,
    same,
)

_ROUNDING = 1e-6
_LEARNING_ROWS, _NEW_ROWS = 300, 120


def check_score(score: str | Score, *, trials: int = 200) -> None:
    """Raise ``ConformanceError`` unless the score keeps the rules of its interface.

    The coverage simulation calibrates about ``1.35 * trials`` times; fewer trials are quicker
    and notice less.
    """
    check_trials(trials)
    subject = Subject("score", score)
    subject.check_options()
    needs_graph = subject.fresh().needs_graph

    def sample(classes: int) -> Rows:
        return samples.sample_rows(_LEARNING_ROWS + _NEW_ROWS, classes, classes, needs_graph)

    for whole in (sample(4), sample(2), samples.with_ties(sample(5)), sample(40)):
        _check_on(subject, whole)
    with subject.rule("direction"):
        fitted, rows = _fitted(subject, sample(4))
        by_chance = fitted(rows).gather(1, rows.probabilities.argsort(dim=1))
        expect(
            (by_chance[:, -1] > by_chance[:, 0]).double().mean() < 0.75,
            "it gives likely labels the highest scores. A score is low where a label fits",
        )
    if type(fitted).fit is not Score.fit and not fitted.learning_share:
        warn(
            "unused_fit",
            f"{type(fitted).__name__}.fit is never called, since its learning_share is 0",
        )
    if torch.cuda.is_available():
        with subject.rule("devices"):
            fitted, rows = _fitted(subject, samples.on_cuda(sample(4)))
            on_cpu = reloaded(fitted)(samples.halves(sample(4), _LEARNING_ROWS)[1])
            expect(same(_scores(fitted, rows), on_cpu, 1e-4), "CUDA and the CPU give other scores")
            _expect_fast_paths(fitted, rows)
    with subject.rule("coverage"):
        expect_coverage(ConformalPredictor(ALPHA, subject.fresh()), trials)


def _check_on(subject: Subject, whole: Rows) -> None:
    inputs = {"rows.probabilities": whole.probabilities, "rows.labels": whole.labels}
    with subject.rule("inputs unchanged"), left_unchanged(inputs), subject.rule("shape"):
        with global_seed(1):
            score, rows = _fitted(subject, whole)
        scores = _scores(score, rows)
    with subject.rule("reproducibility"), global_seed(2):
        again = _fitted(subject, whole)[0]
        expect(
            same(again(rows), scores) and same(score(rows), scores),
            "the same rows got other scores. Take randomness from rows.noise() or rows.seed",
        )
    with subject.rule("held-out labels"):
        expect(
            same(score(replace(rows, known_labels=None, known_groups=None)), scores),
            "the scores depend on the rows' labels or groups, which prediction does not have",
        )
    with subject.rule("row order"):
        order = samples.shuffled_order(len(rows))
        expect(
            same(score(rows.take(order)), scores[order], _ROUNDING),
            "a row's scores depend on its position",
        )
    with subject.rule("batch"):
        expect(
            same(torch.cat([score(b) for b in samples.uneven_batches(rows)]), scores, _ROUNDING),
            "a row's scores depend on the other rows of its batch",
        )
    with subject.rule("declarations"):
        plain = (scores == 1 - rows.probabilities.double()) | scores.isneginf()
        expect(
            plain.all() or not score.one_minus_probability,
            "it sets one_minus_probability, but gives other scores",
        )
    with subject.rule("fast paths"):
        _expect_fast_paths(score, rows)
    with subject.rule("save and load"):
        expect(
            same(reloaded(score)(rows), scores),
            "it scores differently once loaded. End the name of each learned attribute with _",
        )


def _fitted(subject: Subject, whole: Rows) -> tuple[Score, Rows]:
    score: Score = subject.fresh()
    learning, rows = samples.halves(whole, _LEARNING_ROWS)
    expect(0 <= score.learning_share < 1, "learning_share must be at least 0 and below 1")
    if score.learning_share:
        score.fit(learning, ALPHA)
    return score, rows


def _scores(score: Score, rows: Rows) -> Tensor:
    scores, given = score(rows), rows.probabilities
    expect(
        isinstance(scores, Tensor)
        and scores.is_floating_point()
        and (scores.shape, scores.device) == (given.shape, given.device),
        f"for probabilities {described(given)} it must return floats of that shape on that "
        f"device, not {described(scores)}",
    )
    expect(not scores.isnan().any(), "it returns NaN. Probabilities may be 0 or 1, and may tie")
    expect(not scores.requires_grad, "its scores carry gradients. Detach them")
    return scores


def _expect_fast_paths(score: Score, rows: Rows) -> None:
    """Exactly equal: where scores tie, a difference in the last bit moves whole blocks of rows."""
    scores = score(rows).double()
    true_scores = scores.gather(1, rows.labels[:, None])[:, 0]
    if score.conservative:
        expect((score.true_label(rows) >= true_scores).all(), "true_label is below __call__")
        true_scores = score.true_label(rows)
    for name, found, wanted in (
        ("table", score.table(rows), scores),
        ("true_label", score.true_label(rows), true_scores),
    ):
        expect(
            found.dtype == torch.float64 and same(found, wanted),
            f"{name} must give the values of __call__, to the last bit and in float64",
        )
    ordered = true_scores.sort().values.cpu()
    ends = torch.tensor([-math.inf, math.inf], dtype=torch.float64)
    shaped = (scores[0], true_scores[:, None], scores.flip(0), scores)
    for thresholds in (*ends, *ordered[:: len(ordered) // 5], *shaped):
        found = score.below(rows, thresholds)
        expect(
            found.dtype == torch.bool and same(found, scores <= thresholds.to(scores.device)),
            f"below differs from scores <= thresholds, for thresholds {described(thresholds)}",
        )
