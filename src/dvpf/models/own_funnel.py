"""Funnels around an encoder of the user's, which give it the scaling, the guards and the release of any other."""

from typing import Any

from torch import Tensor, nn

from .funnel import VectorConfig, VectorFunnel
from .image_funnel import ImageConfig, PictureFunnel
from .layers import LOG_VARIANCE_RANGE
from .own_parts import HoldsOwnParts, part_from, record_of
from .release import FunnelBase


class OwnFunnel(HoldsOwnParts, FunnelBase):
    """`network` maps the scaled input to the mean and the log variance of Z, [n, latent_dim] each."""

    def _hold(self, network: nn.Module | None) -> None:
        self.network = part_from(self.config.network, "encoder") if network is None else network
        self.config.network = record_of(self.network)
        self.post_init()

    def posterior(self, prepared: Tensor) -> tuple[Tensor, Tensor]:
        output = self.network(prepared)
        shape = (prepared.shape[0], self.config.latent_dim)
        if not isinstance(output, tuple | list) or [part.shape for part in output] != [shape, shape]:
            raise ValueError(f"The encoder must give Z's mean and log variance, two tensors of shape {list(shape)}.")
        return output[0], output[1].clamp(*LOG_VARIANCE_RANGE)


class OwnVectorFunnelConfig(VectorConfig):
    model_type = "dvpf_own_vector_funnel"

    network: dict[str, Any] | None = None  # what is stored of the encoder


class OwnVectorFunnel(OwnFunnel, VectorFunnel):
    config_class = OwnVectorFunnelConfig

    def __init__(self, config: OwnVectorFunnelConfig, encoder: nn.Module | None = None) -> None:
        super().__init__(config)
        del self.linear, self.log_variance
        self._hold(encoder)


class OwnImageFunnelConfig(ImageConfig):
    model_type = "dvpf_own_image_funnel"

    network: dict[str, Any] | None = None  # what is stored of the encoder


class OwnImageFunnel(OwnFunnel, PictureFunnel):
    config_class = OwnImageFunnelConfig

    def __init__(self, config: OwnImageFunnelConfig, encoder: nn.Module | None = None) -> None:
        super().__init__(config)
        self._hold(encoder)
