"""`dvpf generate`: run a GenPF generator, and look for training rows and leaks in what it draws."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from dvpf.arguments import as_names, check_seed
from dvpf.commands.audit import audit
from dvpf.data.atomic import atomic_files, remove
from dvpf.data.importers.arrow import as_column
from dvpf.data.labels import class_key
from dvpf.data.outputs import output_folder
from dvpf.data.readers import Data, read_table
from dvpf.data.screening import refused_rows
from dvpf.data.splits import subsample
from dvpf.data.stamps import Stamp
from dvpf.data.table import Table, with_spans
from dvpf.data.writers import image_column, vector_column, write_parquet
from dvpf.errors import DvpfError, explaining_memory, listing, warn
from dvpf.inference.input_checks import screen
from dvpf.inference.loading import has_part, load_funnel, load_network
from dvpf.inference.releasing import KNOWN_SEED, as_input_of, release_array, stamp_of
from dvpf.migrations import GENERATION_FORMAT
from dvpf.models.parts import GENERATOR, PRIOR
from dvpf.models.release import FunnelBase, Seed

_RECORD = "generation.json"
_SHEET_COLUMNS = 16
_SHEET_CLASSES = 12
_LEAST_ROWS_TO_AUDIT = 100
_BATCH = 256
_REFERENCE_ROWS = 500
_MOST_CELLS = 2**26
_COPY_RATIO = 1 / 3  # a copy lies this much closer to a training row than those usually lie to one another


@dataclass(frozen=True)
class Renderer:
    funnel: FunnelBase
    generator: Any
    prior: Any

    @classmethod
    def load(cls, run: Path) -> "Renderer":
        funnel = load_funnel(run)
        if not has_part(run, GENERATOR):
            raise DvpfError(f"{run} has no generator. Give the local folder of a run trained with --model genpf.")
        return cls(funnel, load_network(run, GENERATOR), load_network(run, PRIOR))

    @property
    def attributes(self) -> dict[str, list[str]]:
        return dict(self.generator.config.attributes)

    def shares(self, odds: Mapping[str, float]) -> dict[str, np.ndarray]:
        """Return each attribute's class shares: equal, unless `odds` names its classes as `class` or `column:class`."""
        weights = {name: np.zeros(len(classes)) for name, classes in self.attributes.items()}
        places = [(name, label) for name, classes in self.attributes.items() for label in classes]
        spellings = [(class_key(label), class_key(f"{name}:{label}")) for name, label in places]
        for key, weight in odds.items():
            found = [place for place, spelt in zip(places, spellings, strict=True) if class_key(key) in spelt]
            if len(found) != 1:
                choices = listing(f"{name}:{label}" for name, label in places)
                raise DvpfError(f"{key!r} is not one class of this run. Choose among {choices}.")
            if not 0 < weight < np.inf:
                raise DvpfError(f"The odds of {key!r} must be above 0. Leave a class out to get none of it.")
            name, label = found[0]
            weights[name][self.attributes[name].index(label)] = weight
        return {name: w / w.sum() if w.any() else np.full(len(w), 1 / len(w)) for name, w in weights.items()}

    def render(self, z: np.ndarray, s: dict[str, np.ndarray]) -> np.ndarray:
        with torch.no_grad():
            decoded = self.generator(torch.from_numpy(z), {name: torch.from_numpy(codes) for name, codes in s.items()})
            return np.asarray(self.funnel.restore(decoded).contiguous())

    def prior_codes(self, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        for start in range(0, count, _BATCH):
            shape = (2, min(_BATCH, count - start), self.prior.config.latent_dim)
            noise, spread = torch.from_numpy(rng.standard_normal(shape, np.float32))
            with torch.no_grad():
                mean, log_variance = self.prior(noise)
            yield (mean + (log_variance / 2).exp() * spread).numpy()

    def codes_of(self, x: np.ndarray, seed: Seed) -> np.ndarray:
        return release_array(self.funnel, x, seed) * np.float32(self.funnel.config.decoder_scale)


def _exact_shares(shares: dict[str, np.ndarray], count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Draw classes in the asked proportions, to the row, in random order."""
    positions = (np.arange(count) + 0.5) / count
    return {
        name: rng.permutation(np.searchsorted(np.cumsum(share), positions, "right")) for name, share in shares.items()
    }


@dataclass(frozen=True)
class Copies:
    rows_checked: int
    copies: list[int]  # rows of the synthetic table, counted from 1
    median_distance_to_training: float
    median_distance_within_training: float


def _least_distances(rows: np.ndarray, chunks: Iterator[np.ndarray], own_places: np.ndarray) -> torch.Tensor:
    """Return each row's distance to its nearest training row. `own_places` are positions to pass over, or -1."""
    flat = torch.from_numpy(rows).flatten(1).float()
    center = flat.mean(0)
    least = torch.full((len(rows),), torch.inf)
    flat = flat - center
    for span, chunk in with_spans(chunks):
        distances = torch.cdist(flat, torch.tensor(chunk).flatten(1).float() - center)
        own = np.flatnonzero((own_places >= span.start) & (own_places < span.stop))
        distances[own, own_places[own] - span.start] = torch.inf
        least = torch.minimum(least, distances.amin(1))
    return least


def find_copies(synthetic: Table, training: Table) -> Copies:
    checked = subsample(len(synthetic), min(10_000, _MOST_CELLS // int(np.prod(synthetic.shape))), 0)
    reference = subsample(len(training), _REFERENCE_ROWS, 0)
    rows = np.concatenate([synthetic.take(checked), training.take(reference)])
    distances = _least_distances(rows, training.chunks(), np.concatenate([np.full(len(checked), -1), reference]))
    made = distances[: len(checked)]
    real = distances[len(checked) :]
    # Duplicates among the training rows must not bring the usual distance down to zero.
    apart = real[real > 1e-2 * real.max()]
    usual = float(apart.median()) if len(apart) else 0.0
    return Copies(
        rows_checked=len(checked),
        copies=(checked[(made <= _COPY_RATIO * usual).numpy()] + 1).tolist(),
        median_distance_to_training=float(made.median()),
        median_distance_within_training=usual,
    )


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
        for span, z in with_spans(codes):
            x = renderer.render(z, {name: classes[span] for name, classes in s.items()})
            made = {"image": image_column(x)} if is_image else {"embedding": vector_column(x)}
            yield pa.table({name: column[span] for name, column in columns.items()} | made)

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
            s = _exact_shares(shares, count, rng)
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
