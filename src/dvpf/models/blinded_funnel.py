"""The blinded funnel: a mixture funnel whose release is cut into blocks, each of which loses its sign."""

import torch
from torch import Tensor, nn

from .mixture_funnel import MixtureFunnel, MixtureFunnelConfig


class BlindedFunnelConfig(MixtureFunnelConfig):
    model_type = "dvpf_blinded_funnel"

    blocks: int = 8  # equal and contiguous
    unit_blocks: bool = False  # scale each block to length 1, so that its length tells nothing either

    def check_blocks(self) -> None:
        self.require_sizes("blocks")
        self.require(self.latent_dim % self.blocks == 0, "latent_dim", f"a multiple of blocks ({self.blocks})")
        if self.unit_blocks:  # a single number of length 1 and no sign is always 1
            self.require(self.latent_dim > self.blocks, "latent_dim", "at least twice blocks, with unit_blocks")


class BlindedFunnel(MixtureFunnel):
    """Its releases are not compared by cosine, but by Σ_b |a_b · b_b| / (|a| |b|) over the blocks b."""

    config_class = BlindedFunnelConfig

    def _in_blocks(self, z: Tensor) -> Tensor:
        return z.unflatten(-1, (self.config.blocks, -1))

    def before_blinding(self, mean: Tensor, log_variance: Tensor, noise: Tensor | None) -> Tensor:
        z = super().before_blinding(mean, log_variance, noise)
        if not self.config.unit_blocks:
            return z
        z = nn.functional.normalize(self._in_blocks(z), dim=-1).flatten(-2)
        return z / self.config.blocks**0.5 if self.config.unit_release else z

    def blind(self, z: Tensor) -> Tensor:
        blocks = self._in_blocks(z)
        return torch.where(blocks[..., :1] < 0, -blocks, blocks).flatten(-2)
