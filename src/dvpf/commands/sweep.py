"""`dvpf sweep`"""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dvpf.arguments import as_names, check_seed
from dvpf.audit.data import assemble
from dvpf.audit.information import LOWER_BOUND_ESTIMATORS
from dvpf.audit.measurements import NEIGHBOURS_KEPT, Figure, Measurements
from dvpf.audit.runner import run_audit
from dvpf.audit.sections import FULL, QUICK
from dvpf.audit.sections.information import COMPLEXITY
from dvpf.audit.vectors import AuditedVectors
from dvpf.commands.audit_inputs import verification_inputs, with_its_run
from dvpf.commands.train import train
from dvpf.data.atomic import read_json, write_json
from dvpf.data.importers.huggingface import has_splits
from dvpf.data.labels import person_column, read_attribute, read_classes, read_identities, read_in_ranges
from dvpf.data.outputs import output_folder
from dvpf.data.readers import Data, read_table, read_tables
from dvpf.data.splits import groups_of, hold_out, subsample
from dvpf.data.table import Table, common_stamp
from dvpf.errors import DvpfError, explaining_memory, listing, warn
from dvpf.inference.loading import load_funnel, load_network
from dvpf.inference.releasing import as_input_of, release_array
from dvpf.methods import choose
from dvpf.methods.mixture.config import MixtureConfig
from dvpf.migrations import SWEEP_FORMAT, stored_sweep, upgrade_sweep
from dvpf.models.parts import DECODER
from dvpf.models.release import FunnelBase
from dvpf.runtime import say
from dvpf.training.hiding import HidesTooLittleError
from dvpf.training.recipes import InputKind
from dvpf.training.request import Request
from dvpf.training.run_folder import BEST_FOUND, check_same_settings
from dvpf_gallery.fitted import row_fingerprints

_DECODER_ROWS = 5000
_RECORD = "sweep.json"
_AUDIT_SHARE = 0.3


def _best_estimator(information: dict[str, Figure]) -> str:
    return max(LOWER_BOUND_ESTIMATORS, key=lambda name: information[name].value)


def _best_bound(information: dict[str, Figure]) -> float:
    return information[_best_estimator(information)].value


def _figures(side: Measurements, attribute: str) -> dict[str, Any]:
    """Return what sweep.json holds of the raw rows, or of one run's releases."""
    found = side.leakage[attribute]
    utility = side.utility
    pairs = utility.protocol or utility.verification
    measure = NEIGHBOURS_KEPT
    value = utility.similarity.neighbours_kept if utility.similarity else None
    if utility.task:
        measure = f"accuracy on {utility.task.column}"
        value = utility.task.accuracy
    elif pairs and pairs.usual_rate:
        measure = f"TMR at FMR {pairs.usual_rate}"
        value = pairs.at_fmr[pairs.usual_rate].tmr
    complexity = COMPLEXITY.of(side)
    return {
        "attribute": attribute,
        "strongest": found.strongest,
        "chance": found.chance,
        "svc": found.attackers["svc"].balanced_accuracy if "svc" in found.attackers else None,
        "by_rows": [point.to_json() for point in found.by_rows or ()],
        "entropy": found.information["entropy"].value,
        "information": _best_bound(found.information),
        "utility": value,
        "utility_measure": measure,
        "utility_information": _best_bound(utility.task.information) if utility.task else None,
        "tmr": pairs.at_fmr["1e-1"].tmr if pairs else None,
        "attacker": found.strongest_attacker,
        "estimator": _best_estimator(found.information),
        "estimates": {name: found.information[name].value for name in LOWER_BOUND_ESTIMATORS},
        "complexity": complexity.value if complexity else None,
        "confusion": {"classes": found.classes, "counts": found.confusion} if found.confusion else None,
    }


@torch.no_grad()
def decoder_accuracy(funnel: FunnelBase, decoder: Any, table: Table) -> float:
    """Return the accuracy of the run's own classifier of U, on one release of each row."""
    ((name, classes),) = decoder.config.attributes.items()
    rows = subsample(len(table), _DECODER_ROWS, 0)
    z = release_array(funnel, as_input_of(funnel, table).take(rows), seed=0)
    guesses = decoder(torch.from_numpy(z)).argmax(1).numpy()
    return float(np.mean(guesses == read_classes([table], name, classes).codes[rows]))


@dataclass(frozen=True)
class _Cell:
    """One combination of settings. None leaves a setting to the recipe."""

    model: str | None
    latent_dim: int | None
    alpha: float | None
    beta: float | None

    @property
    def flags(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


def _values(given: Any) -> list[Any]:
    return [given] if given is None or np.isscalar(given) else list(given) or [None]


def _seeds(given: Any) -> list[int]:
    seeds = list(given) if np.iterable(given) else [given]
    if not seeds or not all(isinstance(seed, Integral) for seed in seeds):
        raise DvpfError(f"The seed must be a whole number or a list of them, such as [0, 1, 2], not {given!r}.")
    check_seed(min(seeds))
    return list(dict.fromkeys(map(int, seeds)))


def _train_and_test(data: Data, test_data: Data) -> tuple[Data, Data]:
    """Return the rows to train on and to test on, which a `DatasetDict` has as splits."""
    if not (has_splits(data) and len(data) > 1):
        return data, test_data
    if "train" not in data:
        raise DvpfError(f"The data set has the splits {listing(data)}, and no 'train'. Give the one to train on.")
    return data["train"], data.get("test") if test_data is None else test_data


def _grid(model: Any, alpha: Any, beta: Any, latent_dim: Any) -> Iterator[_Cell]:
    for name, size in product(_values(model), _values(latent_dim)):
        used = (
            MixtureConfig.models[name].config_class.weight_names if name in MixtureConfig.models else ("alpha", "beta")
        )
        alphas = _values(alpha if "alpha" in used else None)
        betas = _values(beta if "beta" in used else None)
        yield from (_Cell(name, size, a, b) for a, b in product(alphas, betas))


def _combination_name(attribute: str, cell: _Cell) -> str:
    plain = re.sub(r"[^\w-]", "_", attribute)
    plain += "" if plain == attribute else hashlib.sha256(attribute.encode()).hexdigest()[:6]
    numbers = (
        f"{key}{float(value):.12g}" for key, value in asdict(cell).items() if key != "model" and value is not None
    )
    return "-".join([plain, cell.model or "default", *numbers])


def _content(tables: Sequence[Table], columns: Sequence[str]) -> str:
    content = hashlib.sha256()
    for table in tables:
        for chunk in table.chunks():
            content.update(row_fingerprints(chunk).tobytes())
        content.update(str([table.column(name).to_pylist() for name in columns if table.find(name)]).encode())
    return content.hexdigest()[:16]


def _hold_out(table: Table, attribute: str, identity: str | None, seed: int) -> tuple[Table, Table]:
    """Split a table by person into rows to train on and rows to audit."""
    groups = groups_of(read_identities([table], identity), len(table))
    labels = read_in_ranges([table], attribute) or read_attribute([table], attribute, may_have_gaps=True)
    held = hold_out(groups, _AUDIT_SHARE, seed, labels.codes)
    return table.select(~held), table.select(held)


def _stored_record(folder: Path) -> dict[str, Any] | None:
    return upgrade_sweep(read_json(folder / _RECORD, SWEEP_FORMAT)) if (folder / _RECORD).exists() else None


def _opened_record(folder: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the record of the sweep in `folder`, which must have these settings, or begin one."""
    if (record := _stored_record(folder)) is None:
        record = {"settings": settings, "raw": {}, "cells": {}}
        write_json(folder / _RECORD, stored_sweep(record))
    check_same_settings(folder, record["settings"], settings)
    return record


def _run_cell(
    run: Path,
    tables: Sequence[Table],
    audited: Sequence[Table],
    attribute: str,
    hidden: list[str],
    raw: AuditedVectors,
    **options: Any,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Train and audit one funnel, and return the figures of the raw rows and its own."""
    try:
        funnel, saved = train(tables, hidden, output_dir=run, resume=True, **options), run
    except HidesTooLittleError:  # a sweep is there to show that
        funnel, saved = load_funnel(run / BEST_FOUND), run / BEST_FOUND
    mechanism = with_its_run(funnel)
    for table in audited:
        mechanism.screen(table)  # refuses another face model's rows, on which any funnel would look private
    findings, _ = run_audit(raw, mechanism, [attribute], options["seed"])
    result = {"run": run.name, "latent_dim": funnel.config.latent_dim, **_figures(findings.final, attribute)}
    result |= {key: funnel.config.provenance[key] for key in ("model", "alpha", "beta")}
    result["encoder"] = result["model"]
    if options["utility"] is not None:
        splits = {"train": tables[0]}
        for split, part in (("validation", raw.data.parts["attack"]), ("test", raw.data.parts["test"])):
            splits[split] = part.table.select(np.isin(np.arange(len(part.table)), part.rows))
        decoder = load_network(saved, DECODER)
        result["decoder_accuracy"] = {split: decoder_accuracy(funnel, decoder, rows) for split, rows in splits.items()}
    return _figures(findings.sides["raw"], attribute), result


@explaining_memory
def sweep(
    data: Data,
    sensitive: str | Sequence[str],
    *,
    output_dir: str | os.PathLike[str],
    model: str | Sequence[str] | None = None,
    alpha: float | Sequence[float] | None = None,
    beta: float | Sequence[float] | None = None,
    latent_dim: int | Sequence[int] | None = None,
    utility: str | None = None,
    recipe: str | os.PathLike[str] | dict[str, Any] = "default",
    epochs: int | None = None,
    attack_data: Data = None,
    test_data: Data = None,
    verification: Data = None,
    labels: Data = None,
    column: str | None = None,
    identity: str | None = None,
    seed: int | Sequence[int] = 0,
    quick: bool = False,
) -> list[dict[str, Any]]:
    """Train and audit a funnel for each attribute, combination of settings and seed. Finished ones are not run again.

    Args:
        data: Training rows, as for `train`. A `DatasetDict` gives its train split, and its test split as `test_data`
            unless that is given.
        sensitive: The columns to hide, one per funnel.
        output_dir: Where the runs, tables and plots go.
        model: The models to try.
        alpha: The alphas to try, for the models that use one.
        beta: The betas to try, for the models that use one.
        latent_dim: The widths of Z to try.
        utility: A column to keep.
        recipe: As for `train`.
        epochs: Passes over the data.
        attack_data: The rows that attackers learn from.
        test_data: The rows that they are scored on. Alone it is split; without it, rows are held out of `data`.
        verification: As for `audit`.
        labels: Labels for data that has none: a file, a table or an array.
        column: The column that holds X, if it is not "embedding" or "image".
        identity: The column that names the person, if it is not "identity".
        seed: One seed, or several to train each combination with. The first that a folder is given also picks the
            held-out rows, so all seeds are scored on the same ones.
        quick: Run every attacker once, without the curve against the attacker's rows.

    Returns:
        One record per run, with its seed, its leakage and its utility. Runs that differ only in their seed share a
        `combination`, and `pareto` says whether that is on the front by its worst leakage and its mean utility.

    Example:
        >>> runs = dvpf.sweep("train.parquet", "gender", latent_dim=[64, 96], seed=[0, 1, 2], output_dir="runs/widths")
    """
    from dvpf.report.sweep_results import write_results  # matplotlib is slow to import

    sensitive = as_names(sensitive)
    grid = list(_grid(model, alpha, beta, latent_dim))
    seeds = _seeds(seed)
    data, test_data = _train_and_test(data, test_data)
    if not sensitive or (attack_data is not None and test_data is None):
        raise DvpfError("Name the column to attack with --sensitive, and give --test-data with --attack-data.")
    if person := person_column(sensitive, identity):
        if test_data is None:
            raise DvpfError(f"To sweep with {person!r} hidden, give rows of other people as --test-data.")
        warn("A sweep attacks each person as a class. Run `dvpf audit` to see how well a funnel's releases still link.")
    tables = read_tables(data, column, labels, sensitive[0])
    kind: InputKind = "vectors" if tables[0].images is None else "images"
    # Before any run, so that a bad cell fails at once.
    configs = {cell: choose(Request(recipe=recipe, flags=cell.flags, utility=utility), kind).config for cell in grid}
    tables = [replace(table, image_size=configs[grid[0]].image_size).decoded() for table in tables]
    audited = [
        replace(read_table(part, column=column), image_size=tables[0].image_size)
        for part in (attack_data, test_data)
        if part is not None
    ]
    begun = _stored_record(Path(output_dir).expanduser())
    first_seed = begun["settings"]["seed"] if begun else seeds[0]  # it picks the rows, also for seeds added later
    if not audited:
        tables[0], *audited = _hold_out(tables[0], sensitive[0], identity, first_seed)
    pairs, protocol = verification_inputs(verification, column)
    scored = [*audited, *([pairs] if pairs else [])]
    everything = [*tables, *scored]
    common_stamp(everything)
    audit_rows = assemble(
        audited, sensitive, utility=utility, identity=identity, verification=pairs, protocol=protocol, seed=first_seed
    )
    scope = QUICK if quick else FULL.without("scenarios", "inversion", "other_attributes")
    raw = AuditedVectors(audit_rows, scope)

    settings = {
        "data": _content(everything, [*sensitive, utility or "", identity or "identity"]),
        "recipe": Path(recipe).read_text() if not isinstance(recipe, dict) and Path(recipe).is_file() else str(recipe),
        "protocol": protocol and [protocol.name, len(protocol.same)],
        "utility": utility,
        "epochs": epochs,
        "seed": first_seed,
    }
    runs = list(product(seeds, sensitive, configs))  # an interrupted sweep has whole grids of its first seeds
    shared = {"utility": utility, "recipe": recipe, "epochs": epochs, "identity": identity}
    with output_folder(output_dir, _RECORD, overwrite=True) as folder:
        record = _opened_record(folder, settings)
        for number, (run_seed, attribute, cell) in enumerate(runs, 1):
            combination = _combination_name(attribute, cell)
            name = combination if run_seed == first_seed else f"{combination}-seed{run_seed}"
            if name not in record["cells"]:
                say(f"Run {number} of {len(runs)}: {name}")
                hidden = [attribute] if configs[cell].uses_sensitive else []
                options = {**shared, **cell.flags, "seed": run_seed}
                record["raw"][attribute], found = _run_cell(
                    folder / "runs" / name, tables, scored, attribute, hidden, raw, **options
                )
                record["cells"][name] = found | {"seed": run_seed, "combination": combination}
                write_json(folder / _RECORD, stored_sweep(record))
        cells = list(record["cells"].values())
        write_results(folder, cells, record["raw"])
        return cells
