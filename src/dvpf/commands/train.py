"""`dvpf train`"""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator

from dvpf.commands.options import as_names, check_seed
from dvpf.data.atomic import scratch_in, unkept_folder
from dvpf.data.readers import Data, read_tables
from dvpf.data.table import Table, common_stamp
from dvpf.data.vectors import column_key
from dvpf.errors import DvpfError, warn
from dvpf.faces.backbones import load_trainable_backbone
from dvpf.hub.pushing import TrainingPublisher
from dvpf.loading import load_funnel
from dvpf.models.release import FunnelBase, ReleaseConfig
from dvpf.objectives import OBJECTIVES
from dvpf.releasing import as_input_of
from dvpf.training import run_folder
from dvpf.training.fit import Trainer
from dvpf.training.loop import updates_per_epoch
from dvpf.training.material import gather
from dvpf.training.recipe import Recipe, load_recipe
from dvpf.training.scaling import Scaling
from dvpf.training.search import search
from dvpf.training.trackers import check_trackers


def _check_columns(model: str, sensitive: list[str], utility: str | None, max_leakage: float | None) -> None:
    objective = OBJECTIVES[model]
    if not sensitive and (objective.needs_sensitive or max_leakage is not None):
        raise DvpfError("Name the column to hide with --sensitive.")
    if sensitive and not objective.needs_sensitive and max_leakage is None:
        warn(f"--model {model} does not use --sensitive in training. To act on a known attribute, use --model club.")
    if utility is not None and column_key(utility) in map(column_key, sensitive):
        raise DvpfError(f"{utility!r} is both --utility and --sensitive. A funnel cannot keep and hide one column.")
    if max_leakage is not None and not 0 <= max_leakage < 1:
        raise DvpfError(f"--max-leakage is a share, such as 0.10 for 10 points above chance, not {max_leakage}.")


def _privacy(epsilon: float | None, delta: float | None) -> tuple[float, float] | None:
    try:
        ReleaseConfig(epsilon=epsilon, delta=delta)
    except ValueError as error:
        raise DvpfError("Give --epsilon above 0 together with --delta between 0 and 1.") from error
    return None if epsilon is None or delta is None else (float(epsilon), float(delta))


def _accelerator(mixed_precision: str | None, gradient_accumulation: int) -> Accelerator:
    if gradient_accumulation < 1:
        raise DvpfError("--gradient-accumulation must be at least 1.")
    try:
        return Accelerator(mixed_precision=mixed_precision, gradient_accumulation_steps=gradient_accumulation)
    except ValueError as error:
        raise DvpfError(f"Accelerate cannot start with --mixed-precision {mixed_precision}: {error}") from error


def _continuing(recipe: Recipe, earlier: Any, latent_dim: int | None) -> Recipe:
    size, reached = earlier.config.latent_dim, (earlier.config.provenance or {}).get("alpha")
    if latent_dim not in (None, size):
        raise DvpfError(f"--init-from has a latent size of {size}. Drop --latent-dim, or train from scratch.")
    if "moments" in recipe.weights.leakage and earlier.config.hidden_sizes:
        raise DvpfError(
            "--init-from has hidden layers, which this recipe does not. Give that run's recipe.yaml as --recipe."
        )
    alpha_start = recipe.alpha_start if reached is None or recipe.alpha_start is None else reached
    return replace(recipe, latent_dim=size, encoder_hidden=list(earlier.config.hidden_sizes), alpha_start=alpha_start)


def _backbone(source: Any, layer: str | None, recipe: Recipe, has_images: bool) -> tuple[Any, dict[str, Any] | None]:
    """The network to fine-tune, if any, and what to record of the backbone."""
    if source is None:
        return None, None
    if has_images:
        return load_trainable_backbone(source, layer, recipe.image_size)
    return None, {"name": Path(source).name if Path(source).exists() else os.fspath(source), "fingerprint": None}


def _data_name(table: Table) -> str:
    """The config may be published, so an absolute path, which may name a user, gives only its last part."""
    path = Path(table.name)
    return str(table.stamp.get("dataset") or (path.name if path.is_absolute() else "/".join(path.parts[-2:])))


def train(
    data: Data,
    sensitive: str | Sequence[str] = (),
    *,
    output_dir: str | os.PathLike[str] | None = None,
    utility: str | None = None,
    validation: Data = None,
    model: str | None = None,
    recipe: str | os.PathLike[str] | dict[str, Any] = "default",
    alpha: float | None = None,
    beta: float | None = None,
    latent_dim: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    max_leakage: float | None = None,
    release: str | None = None,
    labels: Data = None,
    validation_labels: Data = None,
    column: str | None = None,
    identity: str | None = None,
    backbone: str | os.PathLike[str] | None = None,
    backbone_layer: str | None = None,
    init_from: str | os.PathLike[str] | None = None,
    epsilon: float | None = None,
    delta: float | None = None,
    resume: bool = False,
    mixed_precision: str | None = None,
    gradient_accumulation: int = 1,
    log_with: str | Sequence[str] = (),
    push_to_hub: str | None = None,
) -> FunnelBase:
    """Train a funnel that hides the `sensitive` columns, save the run in `output_dir`, and return the funnel.

    `data` is a path, an array (with `labels`), a mapping of columns, a DataFrame, a `Dataset`, or a list of those.
    """
    sensitive, privacy = as_names(sensitive), _privacy(epsilon, delta)
    check_seed(seed)
    check_trackers(as_names(log_with))
    accelerator = _accelerator(mixed_precision, gradient_accumulation)
    with ExitStack() as stack:
        if output_dir is None and accelerator.num_processes > 1:
            raise DvpfError("Several ranks need an output_dir that all of them can read.")
        folder = Path(output_dir or stack.enter_context(unkept_folder()))
        run_folder.check_free(folder, resume)
        if accelerator.is_main_process:
            run_folder.clear_scratch(folder)
        accelerator.wait_for_everyone()
        label_name = (sensitive or [utility or "label"])[0]
        tables = read_tables(data, column, labels, label_name)
        if not tables:
            raise DvpfError("Give the training rows with --data.")
        held_out = read_tables(validation, column, validation_labels, label_name)
        stamp = common_stamp([*tables, *held_out])
        earlier = None if init_from is None else load_funnel(init_from)
        if earlier is not None:  # starting from a run must not quietly weaken its release
            release, privacy = (
                release or earlier.config.release,
                privacy or _privacy(earlier.config.epsilon, earlier.config.delta),
            )
        has_images = tables[0].images is not None
        has_trunk = has_images and (backbone is not None or getattr(getattr(earlier, "config", None), "trunk", None))
        overrides = {"model": model, "alpha": alpha, "beta": beta, "latent_dim": latent_dim, "epochs": epochs}
        overrides |= {"batch_size": batch_size, "release": release}
        plan = load_recipe(
            recipe, "backbone" if has_trunk else "images" if has_images else "vectors", bool(utility), overrides
        )
        _check_columns(plan.model, sensitive, utility, max_leakage)
        for name, is_used in (("alpha", plan.model != "vib"), ("beta", plan.model in ("vib", "club"))):
            if overrides[name] is not None and not is_used:
                warn(f"--{name} has no effect on --model {plan.model}.")

        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.enter_context(torch.enable_grad())
        trunk, origin = _backbone(backbone if earlier is None else None, backbone_layer, plan, has_images)
        origin = origin if trunk else stamp.get("backbone") or origin
        size = trunk.config.image_size if trunk else plan.image_size
        if earlier is not None:
            size, plan = as_input_of(earlier, tables[0]).image_size, _continuing(plan, earlier, latent_dim)
            origin = (earlier.config.provenance or {}).get("backbone") or origin
        publisher = TrainingPublisher(push_to_hub) if push_to_hub and accelerator.is_main_process else None
        material = gather(
            tables,
            held_out,
            sensitive,
            utility,
            identity,
            needs_validation=bool(held_out) or plan.select == "attackers" or max_leakage is not None,
            rows_per_person=plan.rows_per_person,
            image_size=(size[0], size[1]) if size else None,
            seed=seed,
            spool=lambda: stack.enter_context(scratch_in(folder, folder)),
        )
        scaling = None if has_images else Scaling.fit(material.source, material.table.name)
        rank = 32 if scaling is None else scaling.basis.shape[1]
        per_epoch = updates_per_epoch(
            material.source, plan.batch_size, accelerator.num_processes, accelerator.gradient_accumulation_steps
        )
        contrasts = sum(len(classes) - 1 for classes in material.task.sensitive.values())
        plan = plan.sized(rank, contrasts, per_epoch)
        if plan.start == "projection" and earlier is None and (plan.latent_dim or 0) > rank:
            raise DvpfError(
                f"The vectors span {rank} dimensions, so the projection cannot keep {plan.latent_dim}. Lower "
                "--latent-dim."
            )
        material.warn_if_thin(rank)
        provenance = {
            "data": [_data_name(table) for table in tables],
            "sensitive": sensitive if OBJECTIVES[plan.model].needs_sensitive else [],
            "utility": utility,
            "recipe": recipe if recipe in ("default", "paper") else "custom",
            "backbone": origin,
        }
        trainer = Trainer(
            accelerator,
            material,
            seed,
            provenance,
            scaling,
            trunk,
            None if init_from is None else (Path(init_from), earlier),
            privacy,
            as_names(log_with),
            publisher.checkpoint if publisher and max_leakage is None else None,
        )
        if max_leakage is None:
            trainer.fit(plan, folder)
        elif material.selector is None:
            raise DvpfError("--max-leakage needs more validation rows than this. Give them with --validation.")
        else:
            varies_size = plan.start == "projection" and latent_dim is None and earlier is None
            search(trainer, plan, folder, max_leakage, rank if varies_size else None)
        if publisher:
            publisher.finish(folder)
        funnel: FunnelBase = load_funnel(folder)
        return funnel
