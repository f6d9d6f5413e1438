from dataclasses import replace

import torch
from biased_graph import CPU, NOISE, PROXY

from faircover.plugins.backends.fairvgnn import FairVGNN


class LastEpoch(FairVGNN):
    def selection(self, validation):
        return torch.tensor(-float(self.current_epoch))


def test_masks_close_on_proxies_stay_open_on_noise_and_narrow_the_gap(biased):
    model = LastEpoch(masks=5, keeping=0.1, epochs=40)
    probabilities = model.fit_predict(biased.data, CPU)
    assert model.keep_probabilities[PROXY].mean() < 0.3
    assert model.keep_probabilities[NOISE].mean() > 0.7
    assert biased.parity(probabilities) < 0.45


def test_every_epoch_ends_with_the_weights_clamped(biased):
    slack = []

    class Watched(FairVGNN):
        def classifier_loss(self, batch, masks):
            self.limit = 0.01 * masks.mean(0)
            return super().classifier_loss(batch, masks)

        def on_train_epoch_end(self):
            slack.append(float((self.limit - self.encoder.lin.weight.detach().abs()).min()))

    Watched(clamp=0.01, epochs=4).fit_predict(biased.data, CPU)
    assert slack == [0, 0, 0, 0]


def test_a_closed_channel_cannot_change_the_logits(biased):
    model = FairVGNN().prepare(biased.data)
    model.mask_logits.data[3] = torch.tensor([-30.0, 30.0])

    def logits_with_shifted(column):
        x = biased.data.x + 100 * torch.eye(12)[column]
        return model(replace(model.graph, x=x).whole(1))

    torch.testing.assert_close(logits_with_shifted(3), model.logits())
    assert not torch.allclose(logits_with_shifted(4), model.logits(), atol=0.1)


def test_folded_masks_equal_masking_the_features(biased):
    model = FairVGNN(masks=3).prepare(biased.data)
    torch.nn.init.normal_(model.encoder.bias)
    batch, masks = next(iter(model.train_dataloader())), model.draw_masks()
    losses = [
        torch.nn.functional.cross_entropy(
            model.head(model.encoder(batch.x * mask, batch.adjacency, 600))[biased.data.train],
            biased.labels[biased.data.train],
        )
        for mask in masks
    ]
    torch.testing.assert_close(model.classifier_loss(batch, masks), sum(losses) / 3)


def test_each_step_moves_only_its_own_parts(biased):
    moved = []

    class Watched(FairVGNN):
        def _descend(self, loss):
            before = {name: value.clone() for name, value in self.state_dict().items()}
            super()._descend(loss)
            after = self.state_dict()
            moved.append({n.split(".")[0] for n in before if not torch.equal(before[n], after[n])})

    Watched(steps=1, epochs=2).fit_predict(biased.data, CPU)
    assert moved == [{"encoder", part} for part in ("discriminator", "head", "mask_logits")] * 2
