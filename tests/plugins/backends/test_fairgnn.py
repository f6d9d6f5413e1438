from dataclasses import replace

import pytest
import torch
from biased_graph import CPU

from faircover.core.errors import InputError
from faircover.plugins.backends.bemap import BeMap
from faircover.plugins.backends.fairgnn import FairGNN, covariance_penalty
from faircover.plugins.backends.shared.validation import Validation, tally


class LastEpoch(FairGNN):
    def selection(self, validation):
        return torch.tensor(-float(self.current_epoch))


def test_the_penalties_close_the_parity_gap(biased):
    fair = LastEpoch(epochs=200).fit_predict(biased.data, CPU)
    control = LastEpoch(covariance=0.0, adversarial=0.0, epochs=200).fit_predict(biased.data, CPU)
    assert biased.parity(fair) < 0.2
    assert biased.accuracy(fair) > 0.6
    assert biased.parity(control) > 0.45


def test_the_penalty_is_the_absolute_covariance():
    torch.manual_seed(0)
    groups = torch.randint(2, (50,))
    membership, chance = torch.eye(2)[groups], torch.rand(50) / 2 + (1 - groups) / 4
    assert covariance_penalty(membership, torch.full((50, 3), 1 / 3)) < 1e-7
    expected = torch.stack([groups.float(), chance]).cov(correction=0)[0, 1].abs()
    found = covariance_penalty(membership, torch.stack([1 - chance, chance], dim=1))
    torch.testing.assert_close(found, expected)


def test_each_loss_reaches_only_its_own_weights(biased):
    model = FairGNN().prepare(biased.data)
    reached = []
    for loss in model.losses(next(iter(model.train_dataloader()))):
        model.zero_grad()
        loss.backward()
        reached.append({n.split(".")[0] for n, p in model.named_parameters() if p.grad is not None})
    assert reached == [{"encoder", "head"}, {"adversary"}]


def test_the_encoder_gains_what_the_adversary_loses(biased):
    model = FairGNN(adversarial=0.0, dropout=0.0).prepare(biased.data)
    batch = next(iter(model.train_dataloader()))
    without, adversary = model.losses(batch)
    model.adversarial = 2.0
    torch.testing.assert_close(model.losses(batch)[0], without - 2 * adversary)


def test_training_batches_hide_the_validation_labels(biased):
    batch = next(iter(FairGNN().prepare(biased.data).train_dataloader()))
    assert torch.equal(batch.seeds[batch.labels >= 0], biased.data.train.sort().values)


def test_unknown_groups_are_estimated(biased):
    """A hidden group is -1, so its true value cannot reach the model."""
    groups, hidden = biased.data.groups, torch.arange(600) % 3 > 0
    data = replace(biased.data, groups=groups.masked_fill(hidden, -1))
    model = FairGNN(estimator_epochs=30, epochs=100)
    probabilities = model.fit_predict(data, CPU)
    assert torch.equal(model.membership[~hidden], torch.eye(2)[groups[~hidden]])
    assert (model.membership.argmax(1) == groups)[hidden].float().mean() > 0.9
    assert biased.parity(probabilities) < 0.3
    with pytest.raises(InputError, match="only fairgnn"):
        BeMap().fit_predict(data, CPU)


def test_selection_is_loss_plus_parity_over_the_known_groups_present():
    probabilities = torch.tensor([[0.9, 0.1], [0.7, 0.3], [0.4, 0.6], [0.1, 0.9]])
    labels, groups = torch.tensor([0, 0, 0, 1]), torch.tensor([0, 0, 2, -1])
    validation = Validation.of(tally(torch.tensor(1.0), probabilities.log(), labels, groups, 3))
    assert float(FairGNN().selection(validation)) == pytest.approx(1 + 0.4)
