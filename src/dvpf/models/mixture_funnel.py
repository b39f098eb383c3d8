"""The mixture funnel: lay the input's Gaussian cells on top of each other, then project."""

import torch
from torch import Tensor

from .funnel import VectorConfig, VectorFunnel
from .layers import LOG_VARIANCE_RANGE

_NUMBERS_PER_BLOCK = 2**21  # every cell's view of a block of rows should stay in the processor's cache


class MixtureFunnelConfig(VectorConfig):
    model_type = "dvpf_mixture_funnel"

    hidden_sizes: list[int] | tuple[int, ...] = ()
    cells: int = 32
    temperature: float = 4.0  # softens the choice of cell, so that close rows in different cells stay close

    def check(self) -> None:
        super().check()
        self.require_sizes("cells")
        self.require(self.temperature > 0, "temperature", "above zero")


class MixtureFunnel(VectorFunnel):
    """The fold is Σ_k r_k(x) C_k^(-1/2) (x - μ_k), where r is the cells' softened posterior. It needs no label."""

    config_class = MixtureFunnelConfig
    deviations: Tensor  # [rank], of the scaled input; the cells are of the whitened one
    roots: Tensor  # [rank, cells * rank], each C_k^(-1/2), side by side
    shifts: Tensor  # [cells * rank], each -C_k^(-1/2) μ_k
    offsets: Tensor  # [cells], the log of each cell's share over the root of its determinant

    def __init__(self, config: MixtureFunnelConfig) -> None:
        super().__init__(config)
        (rank,) = self.prepared_shape
        self.register_buffer("deviations", torch.ones(rank))
        self.register_buffer("roots", torch.eye(rank).repeat(1, config.cells))
        self.register_buffer("shifts", torch.zeros(config.cells * rank))
        self.register_buffer("offsets", torch.zeros(config.cells))
        self.post_init()

    def set_fold(self, deviations: Tensor, roots: Tensor, shifts: Tensor, offsets: Tensor) -> None:
        self.deviations.copy_(deviations)
        self.roots.copy_(roots)
        self.shifts.copy_(shifts)
        self.offsets.copy_(offsets)

    def _views(self, prepared: Tensor) -> tuple[Tensor, Tensor]:
        """Return each row as each cell whitens it, [n, cells, rank], and its log density there, [n, cells]."""
        views = torch.addmm(self.shifts, prepared / self.deviations, self.roots).unflatten(1, (self.config.cells, -1))
        return views, self.offsets - torch.linalg.vector_norm(views, dim=2).square() / 2

    def _blocks(self, prepared: Tensor) -> tuple[Tensor, ...]:
        if torch.compiler.is_exporting() or torch.jit.is_tracing():  # a graph must take any number of rows
            return (prepared,)
        return prepared.split(max(_NUMBERS_PER_BLOCK // len(self.shifts), 1))

    def before_projection(self, prepared: Tensor) -> Tensor:
        folded = []
        # Distances are large and their differences small, so half precision would route rows at random.
        with torch.autocast(prepared.device.type, enabled=False):
            for block in self._blocks(prepared.to(self.roots.dtype)):
                views, densities = self._views(block)
                folded.append(((densities / self.config.temperature).softmax(1)[:, None] @ views)[:, 0])
        return torch.cat(folded) * self.deviations

    def projection(self) -> Tensor:
        return self.linear.weight

    def cell_densities(self, x: Tensor) -> Tensor:
        """Return each row's log density in each cell, [n, cells], for an attacker to use."""
        return torch.cat([self._views(block)[1] for block in self._blocks(self.prepare(x))])

    def cells_of(self, x: Tensor) -> Tensor:
        """Return each row's likeliest cell."""
        return self.cell_densities(x).argmax(1)

    def posterior(self, prepared: Tensor) -> tuple[Tensor, Tensor]:
        return self.posterior_of_folded(self.before_projection(prepared))

    def posterior_of_folded(self, folded: Tensor) -> tuple[Tensor, Tensor]:
        mean = self.linear(folded)
        return mean, self.log_variance.clamp(*LOG_VARIANCE_RANGE).expand_as(mean)
