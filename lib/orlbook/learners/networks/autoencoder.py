"""A variational autoencoder of the logged actions: the behavior model in BCQ and BEAR."""

import torch
from torch import Tensor, nn

from orlbook.fitting.networks import MLP
from orlbook.fitting.noise import Noise
from orlbook.learners.networks.critics import paired
from orlbook.learners.replay import Batch

LATENT_CLIP = 0.5
_KL_WEIGHT, _LOG_STD_RANGE = 0.5, (-4.0, 4.0)


def decoded(decoder: MLP, state: Tensor, z: Tensor) -> Tensor:
    """[K, M, B, k] actions before the tanh, from [K, M, B, 2 k] normal draws, which it clips."""
    return paired(decoder, state, z.clamp(-LATENT_CLIP, LATENT_CLIP))


class Autoencoder(nn.Module):
    """Its code is twice as long as an action."""

    def __init__(self, encoder: MLP, decoder: MLP) -> None:
        super().__init__()
        self.encoder, self.decoder = encoder, decoder

    def loss(self, batch: Batch, noise: Noise) -> Tensor:
        mean, log_std = self.encoder(torch.cat([batch.state, batch.action], -1)).chunk(2, -1)
        log_std = log_std.clamp(*_LOG_STD_RANGE)
        z = mean + log_std.exp() * noise.normal(*mean.shape)
        error = (self.decoder(torch.cat([batch.state, z], -1)).tanh() - batch.action).square()
        kl = (mean.square() + (2 * log_std).exp() - 1) / 2 - log_std
        return error.mean(-1) + _KL_WEIGHT * kl.mean(-1)
