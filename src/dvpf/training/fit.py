"""One run from start to saved folder."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator

from dvpf.data.atomic import remove
from dvpf.models.backbone import Backbone
from dvpf.objectives.moments import ClassMoments
from dvpf.objectives.steps import ENCODER
from dvpf.progress import status
from dvpf.releasing import release_array
from dvpf.training import run_folder
from dvpf.training.checkpoint import CHECKPOINT, Progress, check_same_settings, load_checkpoint, restore
from dvpf.training.loop import DivergedError, Loop, seed_torch
from dvpf.training.material import Material
from dvpf.training.networks import companions, continue_from, new_encoder, start_linear, steps_of
from dvpf.training.projection import class_moments, moment_projection
from dvpf.training.recipe import Recipe
from dvpf.training.scaling import Scaling
from dvpf.training.stepper import Stepper
from dvpf.training.trackers import JsonLinesTracker

_CLIP_ROWS = 2000
_SAMPLE_BYTES = 2**27


@dataclass(frozen=True)
class Trainer:
    """What stays the same over the runs of one command."""

    accelerator: Accelerator
    material: Material
    seed: int
    provenance: dict[str, Any]
    scaling: Scaling | None = None
    backbone: Backbone | None = None
    earlier: tuple[Path, Any] | None = None  # a run to start from, and its funnel
    privacy: tuple[float, float] | None = None  # epsilon, delta
    log_with: Sequence[str] = ()
    publish: Callable[[Any], None] | None = None  # given the funnel at checkpoints

    def _networks(self, recipe: Recipe, is_resumed: bool) -> tuple[dict[str, Any], ClassMoments | None]:
        material, moments = self.material, None
        seed_torch(torch.device("cpu"), self.seed)
        if self.earlier is None:
            encoder = new_encoder(recipe, material.table.shape, self.scaling, self.backbone)
        else:
            encoder = copy.deepcopy(self.earlier[1])
            encoder.config.update({"release": recipe.release, "epsilon": None, "delta": None, "thresholds": None})
        if recipe.start == "projection":
            moments = class_moments(material.source, encoder, material.counts)
        if self.earlier is None and recipe.start != "random" and not is_resumed:
            size, rank = encoder.linear.weight.shape
            with status("Fitting the start"):
                start_linear(encoder, torch.eye(size, rank) if moments is None else moment_projection(moments, size))
        networks = {ENCODER: encoder, **companions(recipe, material.task, encoder)}
        if self.earlier is not None:
            continue_from(self.earlier[0], networks)
        is_linear = moments is not None and not encoder.config.hidden_sizes
        return networks, moments.to(self.accelerator.device) if moments and is_linear else None

    def _for_release(self, encoder: Any, recipe: Recipe) -> Any:
        funnel = copy.deepcopy(encoder).eval()
        rows = self.material.source.sample(min(_CLIP_ROWS, _SAMPLE_BYTES // int(np.prod(self.material.table.shape))))
        lengths = np.linalg.norm(release_array(funnel, rows.x.numpy(), seed=0), axis=1)
        funnel.config.clip_norm = max(float(np.median(lengths)), 1e-6)
        funnel.config.epsilon, funnel.config.delta = self.privacy or (None, None)
        has_alpha, has_beta = recipe.model != "vib", recipe.model in ("vib", "club")
        funnel.config.provenance = {
            **self.provenance,
            "model": recipe.model,
            "alpha": recipe.alpha if has_alpha else None,
            "beta": recipe.beta if has_beta else None,
        }
        return funnel

    def _start_trackers(self, folder: Path, recipe: Recipe, updates_done: int) -> None:
        accelerator = self.accelerator
        accelerator.trackers = []
        if accelerator.is_main_process:
            accelerator.project_configuration.logging_dir = str(folder / "logs")
            accelerator.log_with = [JsonLinesTracker(folder, updates_done), *self.log_with]
            accelerator.init_trackers(
                "dvpf", {k: v for k, v in asdict(recipe).items() if isinstance(v, int | float | str)}
            )

    def settings(self, recipe: Recipe) -> dict[str, Any]:
        return {
            **asdict(recipe),
            "data": self.material.digest,
            "task": asdict(self.material.task),
            "seed": self.seed,
            "privacy": self.privacy,
            "ranks": self.accelerator.num_processes,
            "gradient_accumulation": self.accelerator.gradient_accumulation_steps,
            "mixed_precision": self.accelerator.mixed_precision,
        }

    def _loop(self, recipe: Recipe, folder: Path) -> Loop:
        is_resumed = (folder / CHECKPOINT).exists()
        networks, moments = self._networks(recipe, is_resumed)
        stepper = Stepper(self.accelerator, networks, recipe)
        progress: Progress = Progress(self.settings(recipe))
        best: dict[str, torch.Tensor] = {}
        if is_resumed:
            progress, best = load_checkpoint(folder, progress.settings, networks, stepper.optimizers)
            if progress.scaler and self.accelerator.scaler:
                self.accelerator.scaler.load_state_dict(progress.scaler)
        material = self.material
        selector = material.selector if recipe.select == "attackers" else None
        steps = steps_of(recipe, material.task)
        loop = Loop(
            stepper, steps, material.source, material.task, recipe, self.seed, folder, progress, selector, moments, best
        )
        if (publish := self.publish) is not None:
            loop.after_checkpoint = lambda: publish(lambda: self._for_release(networks[ENCODER], recipe))
        return loop

    def _finish(self, loop: Loop) -> None:
        networks, progress, selector = loop.stepper.networks, loop.progress, self.material.selector
        funnel = self._for_release(networks[ENCODER], loop.recipe)
        record = {
            "settings": progress.settings,
            "training_rows": len(self.material.source),
            "history": progress.history,
            "candidates": progress.candidates,
            "chosen": progress.chosen,
            "validation": None,
        }
        if selector is not None:
            with status("Attacking the validation rows"):
                record["validation"] = selector.score(funnel, thorough=True)
        run_folder.save_run(loop.folder, {**networks, ENCODER: funnel}, record, self._seen_rows())
        remove(loop.folder / CHECKPOINT)

    def _seen_rows(self) -> np.ndarray:
        before = run_folder.read_training_rows(self.earlier[0]) if self.earlier else None
        return self.material.fingerprints if before is None else np.union1d(before, self.material.fingerprints)

    def fit(self, recipe: Recipe, folder: Path) -> dict[str, Any]:
        """Train into `folder`, going on from whatever of this run it holds, and return the run's record."""
        accelerator = self.accelerator
        if run_folder.is_finished(folder):
            record = run_folder.read_record(folder) or {"settings": {}}
            check_same_settings(folder, record["settings"], self.settings(recipe))
            return record
        loop = self._loop(recipe, folder)
        accelerator.wait_for_everyone()
        if accelerator.is_main_process:
            run_folder.begin(folder, recipe.to_yaml())
        self._start_trackers(folder, recipe, loop.progress.update)
        try:
            loop.run()
        except DivergedError as error:
            if not accelerator.is_main_process or not (folder / CHECKPOINT).exists():
                raise
            good, _ = load_checkpoint(folder, loop.progress.settings, loop.stepper.networks, {})
            funnel = self._for_release(loop.stepper.networks[ENCODER], recipe)
            run_folder.save_run(folder / "last_good", {ENCODER: funnel}, {"history": good.history}, self._seen_rows())
            raise DivergedError(f"{error} That state's funnel loads from {folder / 'last_good'}.") from None
        finally:
            for tracker in accelerator.trackers:
                tracker.finish()
        if loop.best and accelerator.is_main_process:
            restore(loop.stepper.networks, loop.best)
        if accelerator.is_main_process:
            self._finish(loop)
        accelerator.free_memory()
        accelerator.wait_for_everyone()
        return run_folder.read_record(folder) or {}
