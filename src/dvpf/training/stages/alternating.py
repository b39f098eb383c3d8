"""A paper's alternating steps, run by the engine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from dvpf.data.batches import Batch
from dvpf.models.base import DvpfModel
from dvpf.models.release import FunnelBase
from dvpf.training.engine.checkpoint import restore
from dvpf.training.engine.loop import Loop
from dvpf.training.engine.schedule import alpha_at
from dvpf.training.engine.stepper import ParameterGroups, Step, Stepper
from dvpf.training.engine.trackers import tracking
from dvpf.training.networks import AuxiliaryNetworks, continue_from
from dvpf.training.objectives.steps import ENCODER, ForwardPass, Loss, Objective, Task, Weights
from dvpf.training.stages.base import Run
from dvpf.training.training_data import TrainingData


@dataclass(frozen=True, kw_only=True)
class AlternatingSteps:
    objective: Objective
    step_numbers: list[int] | None  # counted from 1, as in the papers; None for all
    companions: AuxiliaryNetworks
    weights: Weights
    alpha_start: float
    alpha: float
    alpha_increment: float
    alpha_steepness: float
    beta: float
    latent_noise: bool
    input_noise: float
    decoders_steer: bool
    trains_encoder: bool
    epochs: int
    batch_size: int
    adversarial_every: int
    warmup_share: float
    adam_betas: tuple[float, float]
    last_rate_share: float
    learning_rate: float
    encoder_learning_rate: float
    backbone_learning_rate: float
    own_losses: Mapping[str, Loss] = field(default_factory=dict)
    watch: Callable[[Loop], None] = lambda loop: None

    def steps(self, task: Task) -> list[Step]:
        steps = enumerate(self.objective.steps(task), 1)
        return [step for number, step in steps if self.step_numbers is None or number in self.step_numbers]

    def networks(self, funnel: FunnelBase, task: Task) -> dict[str, DvpfModel]:
        """The first step needs only the networks that it trains; the others read one another's."""
        steps = self.steps(task)
        names = {name for step in (self.objective.steps(task) if len(steps) > 1 else steps) for name in step.trains}
        return {ENCODER: funnel, **self.companions.build(names, task, funnel)}

    def rates(self, networks: Mapping[str, DvpfModel]) -> dict[str, ParameterGroups]:
        rates = {
            name: [([weights for weights in network.parameters() if weights.requires_grad], self.learning_rate)]
            for name, network in networks.items()
        }
        funnel = networks[ENCODER]
        assert isinstance(funnel, FunnelBase)
        rates[ENCODER] = funnel.parameter_groups(self.encoder_learning_rate, self.backbone_learning_rate)
        return rates if self.trains_encoder else {**rates, ENCODER: []}

    def fit(self, funnel: FunnelBase, data: TrainingData, run: Run) -> FunnelBase:
        networks = self.networks(funnel, data.task)
        run.companions = {name: network for name, network in networks.items() if name != ENCODER}
        if run.earlier is not None:
            continue_from(run.earlier, run.companions)
        for network in networks.values():
            network.to(run.accelerator.device)
        loop = Loop(
            stepper=Stepper(run.accelerator, networks, self.rates(networks), self.adam_betas),
            program=Program(self, networks, data.task),
            source=data.source,
            epochs=self.epochs,
            batch_size=self.batch_size,
            seed=run.seed,
            folder=run.folder,
            progress=run.progress,
            last_rate_share=self.last_rate_share,
            watch=self.watch,
            after_checkpoint=lambda: run.after_checkpoint(funnel),
        )
        loop.load()
        run.progress = loop.progress
        run.accelerator.wait_for_everyone()  # or a slow rank would load the first checkpoint of this very run
        with tracking(run.accelerator, run.folder, run.log_with, run.progress.settings, run.progress.update):
            loop.run()
        if loop.best and run.accelerator.is_main_process:
            restore(networks, loop.best)
        return funnel


class Program:
    """Tells the engine what to do at each update."""

    def __init__(self, config: AlternatingSteps, networks: Mapping[str, DvpfModel], task: Task) -> None:
        self._config, self._networks, self._task = config, networks, task
        self._steps = config.steps(task)

    def scheduled(self, update: int, total: int) -> dict[str, float]:
        config = self._config
        curve = config.alpha_increment, config.alpha_steepness
        return {"alpha": alpha_at((update + 1) / total, config.alpha_start, config.alpha, *curve)}

    def begin(self, batch: Batch, scheduled: dict[str, float]) -> ForwardPass:
        config = self._config
        return ForwardPass(
            self._networks,
            batch,
            self._task,
            config.weights,
            alpha=scheduled["alpha"],
            beta=config.beta,
            latent_noise=config.latent_noise,
            input_noise=config.input_noise,
            decoders_steer=config.decoders_steer,
            own_losses=config.own_losses,
            trains_encoder=config.trains_encoder,
        )

    def steps(self, update: int) -> list[Step]:
        return self._steps if update % self._config.adversarial_every == 0 else self._steps[:1]

    def frozen(self, update: int, total: int) -> frozenset[str]:
        return frozenset([ENCODER] if update < int(self._config.warmup_share * total) else [])
