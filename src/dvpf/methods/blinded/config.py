"""The blinded funnel's settings, with the values that `--blind` runs on where they are not the mixture funnel's."""

from dataclasses import dataclass, field
from typing import Self

from dvpf.arguments import Count, Weight
from dvpf.errors import DvpfError
from dvpf.methods.mixture.config import CellsConfig, OwnPeopleSettings, ProjectionSettings, SizeSettings, WidthSettings
from dvpf.models.release import FunnelBase
from dvpf.training.recipes import Situation
from dvpf.training.request import Request
from dvpf.training.training_data import TrainingData


@dataclass(frozen=True)
class BlindingSettings:
    blocks: Count | None = None  # by default `most_blocks`, or fewer if those cost too much verification
    most_blocks: Count = 8
    unit_blocks: bool = True
    label_weight: Weight = 1.0  # of the distance between classes, beside the distance to one Gaussian
    source_exponent: Weight = 1.0  # a source counts by its share of the rows to this power


@dataclass(frozen=True, kw_only=True)
class BlindedConfig(CellsConfig):
    recipes = ("blinded",)
    starts = ("blinded",)
    title = "blinded funnel"
    needs_labels = False

    start: str = "blinded"
    blinding: BlindingSettings = field(default_factory=BlindingSettings)
    sizes: SizeSettings = SizeSettings(working_ranks=(256, 320), cells_to_fill=21)
    projection: ProjectionSettings = ProjectionSettings(
        partitions=(8, 4),
        mixture_weight=20.0,
        damping=0.3,
        mixture_step_length=0.4,
        cell_start_weight=4.5,
    )
    # At full rank, simulated pairs lose about 0.7 points more to blinding than real ones do.
    width: WidthSettings = WidthSettings(roomy_share=0.82, fallback_share=0.8, usual_estimated_loss=0.038)
    # Their covariance tells the signs, so Z follows it closely. The fewer they are, the less the weights may show it.
    own_people: OwnPeopleSettings = OwnPeopleSettings(
        covariance_share=(0.85, 0.85, 0.65),
        noise=(0.07, 0.07, 0.02),
        unseen_loss=(0.018, 0.009, 0.008),
        softening=2.5,
        more_steps=1.6,
        covariance_weight=0.5,
        overshoot=0.4,
    )

    def block_counts(self, data: TrainingData) -> list[int]:
        """Return the numbers of blocks that the funnel may have, most private first. Each has two numbers or more."""
        blinding = self.blinding
        if blinding.blocks is not None:
            return [blinding.blocks]
        halved = [blinding.most_blocks >> halvings for halvings in range(blinding.most_blocks.bit_length())]
        width = self.latent_dim or self.usual_share(data) * data.rank
        return [blocks for blocks in halved if 2 * blocks <= width] or [1]

    def width_for(self, share: float, data: TrainingData) -> int:
        blocks = self.block_counts(data)[0]
        return blocks * max(min(round(share * data.rank / blocks), data.rank // blocks), 2)

    def check_settings(self, situation: Situation) -> None:
        super().check_settings(situation)
        if situation.has_utility:
            raise ValueError("the blinded funnel is for vectors without --utility")

    def check_request(self, request: Request) -> None:
        if self.model != "mixture":
            raise DvpfError(f"A blinded funnel is not trained by --model {self.model}. Leave one of the two out.")
        if request.person is not None:
            raise DvpfError(f"A blinded funnel keeps who a row is of, so it cannot hide {request.person!r}.")
        super().check_request(request)

    def continued_from(self, earlier: FunnelBase) -> Self:
        blocks = earlier.config.blocks
        if not blocks:
            raise DvpfError("--init-from is not a blinded funnel, and its fold was fitted for another aim. Drop it.")
        if self.blinding.blocks not in (None, blocks):
            raise DvpfError(f"--init-from is blinded with {blocks} blocks. Drop --blocks and --recipe, or --init-from.")
        return super().continued_from(earlier)
