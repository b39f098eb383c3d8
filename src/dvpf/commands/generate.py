"""`dvpf generate`"""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dvpf.commands.audit import audit
from dvpf.data.atomic import atomic_files, remove
from dvpf.data.importers.arrow import as_column
from dvpf.data.outputs import output_folder
from dvpf.data.readers import Data, read_table
from dvpf.data.screening import refused_rows
from dvpf.data.stamps import Stamp
from dvpf.data.table import Table
from dvpf.data.writers import image_column, vector_column, write_parquet
from dvpf.errors import DvpfError, as_names, check_seed, explaining_memory, warn
from dvpf.inference.generation import Renderer, exact_shares, find_copies
from dvpf.inference.input_checks import screen
from dvpf.inference.releasing import KNOWN_SEED, as_input_of, stamp_of
from dvpf.migrations import GENERATION_FORMAT

_RECORD = "generation.json"
_SHEET_COLUMNS = 16
_SHEET_CLASSES = 12
_LEAST_ROWS_TO_AUDIT = 100


def _write_rows(
    path: Path,
    renderer: Renderer,
    codes: Iterator[np.ndarray],
    s: dict[str, np.ndarray],
    kept: dict[str, pa.ChunkedArray],
) -> None:
    """Render each code as its classes in `s`, and write it beside those and the `kept` columns."""
    import datasets

    columns = kept | {name: as_column(classes) for name, classes in s.items()}
    is_image = len(renderer.generator.config.output_shape) == 3
    features = datasets.Features.from_arrow_schema(pa.schema([(name, column.type) for name, column in columns.items()]))
    features |= {name: datasets.ClassLabel(names=classes) for name, classes in renderer.attributes.items()}
    features |= {"image": datasets.Image()} if is_image else {"embedding": datasets.List(datasets.Value("float32"))}

    def tables() -> Iterator[pa.Table]:
        start = 0
        for z in codes:
            x = renderer.render(z, {name: classes[start : start + len(z)] for name, classes in s.items()})
            made = {"image": image_column(x)} if is_image else {"embedding": vector_column(x)}
            yield pa.table({**{name: column.slice(start, len(x)) for name, column in columns.items()}, **made})
            start += len(x)

    stamp = Stamp(funnel=stamp_of(renderer.funnel)["funnel"])
    write_parquet(path, tables(), datasets.Features(features).arrow_schema, stamp)


def _sheet(path: Path, renderer: Renderer, table: Table | None, rng: np.random.Generator) -> None:
    """Draw a contact sheet of the same few codes, rendered as each class."""
    from dvpf.report.figures import contact_sheet

    strips = {} if table is None else {"input": table.take(np.arange(min(_SHEET_COLUMNS, len(table))))}
    z = next(renderer.prior_codes(_SHEET_COLUMNS, rng)) if table is None else renderer.codes_of(strips["input"], rng)
    others = {name: rng.integers(len(classes), size=len(z)) for name, classes in renderer.attributes.items()}
    for name, classes in renderer.attributes.items():
        for code, label in enumerate(classes[:_SHEET_CLASSES]):
            strips[f"{name}: {label}"] = renderer.render(z, {**others, name: np.full(len(z), code)})
    contact_sheet(path, strips)


def _attack_original(made: Table, table: Table, renderer: Renderer, folder: Path) -> dict[str, Any] | None:
    """Audit the re-rendered rows for the classes that they had before."""
    names = [name for name in renderer.attributes if table.find(name)]
    if not names or len(table) < _LEAST_ROWS_TO_AUDIT:
        warn(
            f"Leakage was not measured. That takes {_LEAST_ROWS_TO_AUDIT} input rows or more, with their original "
            "labels."
        )
        return None
    metrics = audit(replace(made, columns=table.columns, name=table.name), names, output_dir=folder, quick=True)
    leakage = metrics["released"]["leakage"]
    return {name: {"strongest": found["strongest"], "chance": found["chance"]} for name, found in leakage.items()}


def _screened(table: Table, renderer: Renderer, keep: list[str]) -> Table:
    is_accepted = screen(renderer.funnel, table)
    for message in refused_rows(table, is_accepted, "Such rows cannot be rendered."):
        if not keep:
            raise DvpfError(f"{message} Give --keep with a column that tells whose the others are, or drop them.")
        warn(message)
    return table.select(is_accepted)


def _kept_columns(table: Table, renderer: Renderer, keep: list[str]) -> dict[str, pa.ChunkedArray]:
    hidden = {table.find(name) for name in renderer.attributes}
    kept = {f"original_{name}" if table.find(name) in hidden else name: table.column(name) for name in keep}
    if hidden & set(map(table.find, keep)):
        warn("--keep writes the original sensitive label beside the new rows. Use that file for audits only.")
    return kept


@explaining_memory
def generate(
    run: str | os.PathLike[str],
    data: Data = None,
    *,
    output_dir: str | os.PathLike[str],
    count: int = 1000,
    odds: Mapping[str, float] | None = None,
    keep: str | Sequence[str] = (),
    training_data: Data = None,
    labels: Data = None,
    column: str | None = None,
    seed: int | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Re-render rows with a new sensitive class, or draw synthetic rows from the prior.

    Args:
        run: The folder of a GenPF run.
        data: Rows to re-render. The result is attacked for their original class.
        output_dir: Where data.parquet, sheet.png and generation.json go.
        count: Synthetic rows to draw, if there is no `data`.
        odds: Weights by class; `{"red": 1}` makes every row red. By default all classes are equally likely.
        keep: Columns of `data` to write beside the new rows.
        training_data: Rows to search for copies of the output.
        labels: Labels for data that has none: a file, a table or an array.
        column: The column that holds X, if it is not "embedding" or "image".
        seed: Fixes the noise, for tests only: whoever knows it can subtract the noise.
        overwrite: Replace an earlier output.

    Returns:
        What generation.json holds.

    Example:
        >>> dvpf.generate("runs/color", count=1000, output_dir="synthetic")
    """
    keep = as_names(keep)
    check_seed(seed)
    if count < 1 or (keep and data is None):
        raise DvpfError("Give --count above 0, and --keep only together with --data.")
    with output_folder(output_dir, _RECORD, overwrite, [data, training_data, labels], "data.parquet") as folder:
        renderer = Renderer.load(Path(run).expanduser())
        rng = np.random.default_rng(seed)
        shares = renderer.shares(odds or {})
        first = next(iter(renderer.attributes))
        table = training = None
        if data is not None:
            table = as_input_of(renderer.funnel, read_table(data, column=column, labels=labels, label_name=first))
        if training_data is not None:
            training = as_input_of(renderer.funnel, read_table(training_data, column=column)).decoded()
        if table is None:
            kept = {}
            codes = renderer.prior_codes(count, rng)
            s = exact_shares(shares, count, rng)
        else:
            table = _screened(table, renderer, keep)
            if seed is not None:
                warn(KNOWN_SEED)
            kept = _kept_columns(table, renderer, keep)
            codes = (renderer.codes_of(chunk, None if seed is None else rng) for chunk in table.chunks())
            s = {name: rng.choice(len(share), len(table), p=share) for name, share in shares.items()}
        with atomic_files(folder, last=_RECORD) as staged:
            _write_rows(staged / "data.parquet", renderer, codes, s, kept)
            _sheet(staged / "sheet.png", renderer, table, rng)
            made = read_table(staged / "data.parquet")
            leakage = None if table is None else _attack_original(made, table, renderer, staged / "audit")
            copies = None if training is None else asdict(find_copies(made, training))
            if copies and (found := copies["copies"]):
                warn(f"{len(found):,} generated rows are near copies of training rows. {_RECORD} lists them.")
            if training is None and table is None:
                warn("The synthetic rows were not checked for copies of training rows. Pass --training-data to check.")
            record = {"format_version": GENERATION_FORMAT, "rows": len(s[first]), "leakage": leakage, "copies": copies}
            (staged / _RECORD).write_text(json.dumps(record, indent=2), encoding="utf-8")
        if leakage is None:
            remove(folder / "audit")
        return record
