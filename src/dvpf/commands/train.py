"""`dvpf train`"""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from dvpf.arguments import as_names, check_seed
from dvpf.data.atomic import scratch_in
from dvpf.data.readers import Data, read_tables, training_splits
from dvpf.errors import DvpfError, explaining_memory, warn
from dvpf.inference.loading import load_funnel
from dvpf.inference.threshold_notice import measure_notice
from dvpf.methods import resolve
from dvpf.models.release import FunnelBase
from dvpf.publishing.pushing import TrainingPublisher
from dvpf.training import run_folder
from dvpf.training.gathering import Sources
from dvpf.training.logs import Tracker, as_trackers
from dvpf.training.planning import find_initialisation, make_plan
from dvpf.training.request import Request
from dvpf.training.runner import Runner
from dvpf.training.search import search
from dvpf.training.training_arguments import new_accelerator


def _flags(blocks: int | None, **settings: Any) -> dict[str, Any]:
    """Return the arguments that were given to replace settings of the recipe."""
    if blocks is not None:
        if blocks < 1:
            raise DvpfError(f"--blocks must be at least 1, not {blocks}.")
        settings["blinding"] = {"blocks": blocks}
    return {name: value for name, value in settings.items() if value is not None}


def _train(
    request: Request, sources: Sources, runner: Runner, publisher: TrainingPublisher, folder: Path
) -> FunnelBase:
    """Resolve the method, plan its fit, carry that out in `folder`, and return the saved funnel."""
    if not sources.labelled:
        raise DvpfError("Give the training rows with --data.")
    if sources.verification and request.utility is not None:
        raise DvpfError("--verification is for a funnel that keeps identity, and --utility keeps a label. Drop one.")
    with torch.random.fork_rng(devices=[]), torch.enable_grad(), ExitStack() as scratch:
        earlier = None if request.init_from is None else load_funnel(request.init_from)
        choice = resolve(request, sources.labelled[0].images is not None, earlier)
        plan = make_plan(
            request,
            choice,
            sources,
            find_initialisation(request, choice.config, earlier, sources),
            runner.accelerator,
            lambda: scratch.enter_context(scratch_in(folder, folder)),
        )
        plan.announce()
        with publisher.training(folder):
            if request.is_search:
                search(runner, plan, folder)
            else:
                replace(runner, publish=partial(publisher.checkpoint, folder)).fit(plan, folder)
        funnel = load_funnel(folder)
    for message in measure_notice(funnel):
        warn(message)
    return funnel


@explaining_memory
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
    log_with: Tracker | Sequence[Tracker] = (),
    push_to_hub: str | None = None,
    bins: int | None = None,
    unlabelled: Data = None,
    min_tmr: float | None = None,
    push_checkpoint: bool = False,
    license: str | None = None,
    verification: Data = None,
    blind: bool = False,
    blocks: int | None = None,
    enrolled: Data = None,
) -> FunnelBase:
    """Train a funnel that hides the `sensitive` columns, and save the run.

    A fit that hides next to nothing raises `DvpfError`, unless its point on the trade-off was chosen on purpose.

    Args:
        data: A path, an array (with `labels`), a mapping of columns, a DataFrame, a data set of `datasets` or torch,
            also a streamed one, or a list of those. A `DatasetDict` gives its "train" and "validation" splits.
        sensitive: The column or columns to hide.
        output_dir: The run's folder. Without one, nothing is kept on disk.
        utility: A column to keep. Without one, the funnel keeps the rows' similarities.
        validation: Rows to judge the funnel on. By default they are held out of `data`.
        model: "mixture", "dispf", "genpf", "vib", "club" or "unlink". By default the recipe chooses. For vectors
            without `utility`, "dispf" and "genpf" bring the paper recipe.
        recipe: A built-in one, such as "linear" or "paper", a YAML file or a mapping. Arguments override it.
        alpha: The weight of the leakage terms.
        beta: The weight of I(X;Z), for VIB and CLUB.
        latent_dim: The width of Z. A smaller one hides more and keeps less.
        epochs: Passes over the data.
        batch_size: Rows per batch and rank.
        seed: The same seed gives the same funnel.
        max_leakage: Search for the most useful funnel whose attackers stay within this share above chance.
        release: "sample" or "mean".
        labels: Labels for data that has none: a file, a table or an array, or a list with one per source.
        validation_labels: The same for `validation`.
        column: The column that holds X, if it is not "embedding" or "image".
        identity: The column that names the person, if it is not "identity".
        backbone: For images, a model to fine-tune. For vectors, the name to record.
        backbone_layer: The layer after which the backbone is cut.
        init_from: A run whose weights this one starts from.
        epsilon: With `delta`, makes each release locally differentially private.
        delta: Goes with `epsilon`.
        resume: Go on with the run in `output_dir`.
        mixed_precision: "no", "bf16" or "fp16".
        gradient_accumulation: Batches per update.
        log_with: Accelerate trackers, as names such as "tensorboard" or as objects.
        push_to_hub: A private repository to push to, as "owner/name".
        bins: The number of ranges into which a numeric column is cut. With 0, each number is a class.
        unlabelled: Rows without labels. A model fitted on `data` labels them, and those labels are not kept.
        min_tmr: Search for the least leaky funnel that keeps this true match rate at FMR 1e-3.
        push_checkpoint: Also push the training state to `push_to_hub`. With `resume`, an empty folder starts from it.
        license: The Hub's identifier of the funnel's licence, such as "cc-by-nc-4.0", for its card.
        verification: Rows with identities, on which the width is chosen. They need no labels and train nothing.
        blind: Train the blinded funnel, for which `sensitive` is optional. Its releases have their own score.
        blocks: The number of blocks of a blinded funnel. More hide more and keep less.
        enrolled: The rows that a gallery will hold, without labels. The funnel is fitted to hide these very rows, and
            then tells whose they are.

    Returns:
        The funnel, as `AutoModel.from_pretrained(output_dir)` loads it.

    Example:
        >>> funnel = dvpf.train("train.parquet", "gender", output_dir="runs/gender")
        >>> z = funnel(x).z
    """
    check_seed(seed)
    trackers = as_trackers(log_with)
    sizes = {"latent_dim": latent_dim, "epochs": epochs, "batch_size": batch_size, "bins": bins}
    request = Request(
        sensitive=as_names(sensitive),
        recipe=recipe,
        flags=_flags(blocks, model=model, alpha=alpha, beta=beta, release=release, **sizes),
        utility=utility,
        identity=identity,
        max_leakage=max_leakage,
        min_tmr=min_tmr,
        backbone=backbone,
        backbone_layer=backbone_layer,
        init_from=init_from,
        epsilon=epsilon,
        delta=delta,
        seed=seed,
        blind=blind,
        license=license,
    )
    if push_checkpoint and not push_to_hub:
        raise DvpfError("--push-checkpoint needs a repository. Name one with --push-to-hub.")
    accelerator = new_accelerator(mixed_precision, gradient_accumulation)
    publisher = TrainingPublisher(push_to_hub if accelerator.is_main_process else None, push_checkpoint)
    runner = Runner(accelerator=accelerator, log_with=trackers)
    with run_folder.opened(output_dir, resume, accelerator) as folder:
        if resume:
            publisher.fetch(folder)
            accelerator.wait_for_everyone()
            request = request.resuming(folder)
        if push_checkpoint and request.is_search:
            raise DvpfError(
                "A search is many runs, with no single checkpoint. Drop --push-checkpoint, or the search's limit."
            )
        label_name = (request.sensitive or [utility or "label"])[0]
        data, validation = training_splits(data, validation)
        sources = Sources(
            labelled=read_tables(data, column, labels, label_name),
            validation=read_tables(validation, column, validation_labels, label_name),
            unlabelled=read_tables(unlabelled, column),
            enrolled=read_tables(enrolled, column),
            verification=read_tables(verification, column),
        )
        funnel = _train(request, sources, runner, publisher, folder)
        if output_dir is None:
            run_folder.keep_training_rows(funnel, folder)
        return funnel
