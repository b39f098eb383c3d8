"""Algorithm 1 as printed: every step draws its own batch from a DataLoader and runs every network it needs."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import DataLoader

from dvpf.models import parts as role
from dvpf.models.forward_pass import LATENT_NOISE, draw


def epoch(networks: dict[str, Any], loader: DataLoader[Any], attribute: str, alpha: float = 1.0) -> None:
    optimizers = {name: torch.optim.Adam(network.parameters()) for name, network in networks.items()}
    phi, theta, xi, psi = (networks[name] for name in (role.ENCODER, role.DECODER, role.CLASSIFIER, role.PRIOR))
    eta, omega, tau = (
        networks[name] for name in (role.LATENT_DISCRIMINATOR, role.OUTPUT_DISCRIMINATOR, role.LABEL_DISCRIMINATOR)
    )

    def endless() -> Iterator[tuple[Tensor, Tensor]]:
        while True:
            yield from ((phi.prepare(batch["embedding"]), batch[attribute]) for batch in loader)

    def encode(x: Tensor) -> Tensor:
        z = draw(*phi.posterior(x))
        return z + LATENT_NOISE * torch.randn_like(z)

    def prior() -> Tensor:
        return draw(*psi(torch.randn(loader.batch_size or 1, psi.config.latent_dim)))

    def judged(judge: Any, real: Tensor, fake: Tensor) -> Tensor:
        return F.softplus(-judge(real)).mean() + F.softplus(judge(fake)).mean()

    def labels(z: Tensor) -> Tensor:
        return F.gumbel_softmax(xi(z)[attribute], hard=True)

    def update(loss: Tensor, *names: str) -> None:
        for name in names:
            optimizers[name].zero_grad()
        loss.backward()
        for name in names:
            optimizers[name].step()

    batches = endless()
    for _ in range(len(loader)):
        x, s = next(batches)
        z = encode(x)
        update(F.mse_loss(theta(z), x) - alpha * F.cross_entropy(xi(z)[attribute], s), role.ENCODER, role.DECODER)
        update(F.cross_entropy(xi(z.detach())[attribute], s), role.CLASSIFIER)
        update(alpha * judged(eta, encode(next(batches)[0]), prior()), role.LATENT_DISCRIMINATOR)
        update(-alpha * judged(eta, encode(next(batches)[0]), prior()), role.ENCODER, role.PRIOR)
        update(judged(omega, next(batches)[0], theta(prior())), role.OUTPUT_DISCRIMINATOR)
        z = prior()
        fooled = F.softplus(-omega(theta(z))).mean() + F.softplus(-tau(labels(z))).mean()
        update(fooled, role.PRIOR, role.DECODER, role.CLASSIFIER)
        update(judged(tau, F.one_hot(next(batches)[1], 2).float(), labels(prior())), role.LABEL_DISCRIMINATOR)
