"""`dvpf generate`"""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dvpf.commands.audit import audit
from dvpf.data.atomic import atomic_files, remove
from dvpf.data.importers.arrow import as_column
from dvpf.data.importers.image_tables import image_column
from dvpf.data.outputs import output_folder
from dvpf.data.readers import Data, read_table
from dvpf.data.screening import refused_rows
from dvpf.data.table import Table
from dvpf.data.writers import vector_column, write_parquet
from dvpf.errors import DvpfError, as_names, check_seed, explaining_memory, warn
from dvpf.inference.generation import Copies, Renderer, exact_shares, find_copies
from dvpf.inference.input_checks import screen
from dvpf.inference.releasing import as_input_of, stamp_of

_RECORD = "generation.json"
_FORMAT_VERSION = 1
_SHEET_COLUMNS = 16
_SHEET_CLASSES = 12
_LEAST_ROWS_TO_AUDIT = 100


@dataclass(frozen=True)
class _Leak:
    strongest: float
    chance: float


@dataclass(kw_only=True)
class _Record:
    """generation.json"""

    format_version: int = _FORMAT_VERSION
    rows: int
    leakage: dict[str, _Leak] | None = None  # of the original classes, by attribute
    copies: Copies | None = None


def _write_rows(
    path: Path, chunks: Iterator[np.ndarray], columns: dict[str, pa.ChunkedArray], renderer: Renderer
) -> None:
    import datasets

    is_image = len(renderer.generator.config.output_shape) == 3
    features = datasets.Features.from_arrow_schema(pa.schema([(name, column.type) for name, column in columns.items()]))
    features |= {name: datasets.ClassLabel(names=classes) for name, classes in renderer.attributes.items()}
    features |= {"image": datasets.Image()} if is_image else {"embedding": datasets.List(datasets.Value("float32"))}

    def tables() -> Iterator[pa.Table]:
        start = 0
        for x in chunks:
            made = {"image": image_column(x)} if is_image else {"embedding": vector_column(x)}
            yield pa.table({**{name: column.slice(start, len(x)) for name, column in columns.items()}, **made})
            start += len(x)

    write_parquet(
        path, tables(), datasets.Features(features).arrow_schema, {"funnel": stamp_of(renderer.funnel)["funnel"]}
    )


def _sheet(path: Path, renderer: Renderer, table: Table | None, rng: np.random.Generator) -> None:
    """The same few codes, rendered as each class."""
    from dvpf.report.contact_sheet import contact_sheet  # matplotlib is slow to import

    strips = {} if table is None else {"input": table.take(np.arange(min(_SHEET_COLUMNS, len(table))))}
    z = next(renderer.prior_codes(_SHEET_COLUMNS, rng)) if table is None else renderer.codes_of(strips["input"], rng)
    others = {name: rng.integers(len(classes), size=len(z)) for name, classes in renderer.attributes.items()}
    for name, classes in renderer.attributes.items():
        for code, label in enumerate(classes[:_SHEET_CLASSES]):
            strips[f"{name}: {label}"] = renderer.render(z, {**others, name: np.full(len(z), code)})
    contact_sheet(path, strips)


def _attack_original(made: Table, table: Table, renderer: Renderer, folder: Path) -> dict[str, _Leak] | None:
    names = [name for name in renderer.attributes if table.find(name)]
    if not names or len(table) < _LEAST_ROWS_TO_AUDIT:
        warn(
            f"Leakage was not measured. That takes {_LEAST_ROWS_TO_AUDIT} input rows or more, with their original "
            "labels."
        )
        return None
    metrics = audit(replace(made, columns=table.columns, name=table.name), names, output_dir=folder, quick=True)
    return {name: _Leak(found["strongest"], found["chance"]) for name, found in metrics["released"]["leakage"].items()}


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
        table = (
            None
            if data is None
            else as_input_of(renderer.funnel, read_table(data, column=column, labels=labels, label_name=first))
        )
        training = (
            None
            if training_data is None
            else as_input_of(renderer.funnel, read_table(training_data, column=column)).decoded()
        )
        if table is None:
            kept = {}
            codes = renderer.prior_codes(count, rng)
            s = exact_shares(shares, count, rng)
        else:
            is_accepted = screen(renderer.funnel, table)
            for message in refused_rows(table, is_accepted, "Such rows cannot be rendered."):
                if not keep:
                    raise DvpfError(
                        f"{message} Give --keep with a column that tells whose the others are, or drop them."
                    )
                warn(message)
            table = table.select(is_accepted)
            if seed is not None:
                warn("Whoever knows or guesses --seed can subtract the release noise. Leave it out for a real release.")
            hidden = {table.find(name) for name in renderer.attributes}
            kept = {f"original_{name}" if table.find(name) in hidden else name: table.column(name) for name in keep}
            if hidden & set(map(table.find, keep)):
                warn("--keep writes the original sensitive label beside the new rows. Use that file for audits only.")
            codes = (renderer.codes_of(chunk, None if seed is None else rng) for chunk in table.chunks())
            s = {name: rng.choice(len(share), len(table), p=share) for name, share in shares.items()}
        record = _Record(rows=len(s[first]))
        with atomic_files(folder, last=_RECORD) as staged:
            _write_rows(
                staged / "data.parquet",
                renderer.render_all(codes, s),
                {**kept, **{n: as_column(v) for n, v in s.items()}},
                renderer,
            )
            _sheet(staged / "sheet.png", renderer, table, rng)
            made = read_table(staged / "data.parquet")
            if table is not None:
                record.leakage = _attack_original(made, table, renderer, staged / "audit")
            if training is not None:
                record.copies = find_copies(made, training)
                if copies := record.copies.copies:
                    warn(f"{len(copies):,} generated rows are near copies of training rows. {_RECORD} lists them.")
            elif table is None:
                warn("The synthetic rows were not checked for copies of training rows. Pass --training-data to check.")
            (staged / _RECORD).write_text(json.dumps(asdict(record), indent=2), encoding="utf-8")
        if record.leakage is None:
            remove(folder / "audit")
        return asdict(record)
