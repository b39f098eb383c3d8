"""Mechanisms that dvpf did not train: a Python function, an ONNX graph, or a table of finished releases."""

import hashlib
import inspect
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import torch

from dvpf.attacks.views import as_features
from dvpf.audit.data import AuditData
from dvpf.audit.measurements import ForeignKind, FunnelMetadata
from dvpf.audit.mechanisms import Arrays, Mechanism, split_like
from dvpf.data.importers.arrays import to_numpy
from dvpf.data.importers.vectors import check_width
from dvpf.data.pairing import pair_rows
from dvpf.data.screening import agreed_blocks, check_blocks, refuse_unstated_blinding, stamped_blocks
from dvpf.data.splits import subsample
from dvpf.data.table import Table, concatenate
from dvpf.errors import DvpfError, listing, refusing
from dvpf.faces.onnx_models import NUMBER_TYPES, open_session, read_model
from dvpf.inference.releasing import evaluating
from dvpf.models.release import FOREIGN_ROWS, are_mostly_foreign
from dvpf.statistics.similarity import LEAST_ROWS, are_related

_CHECKED_ROWS = 2000
_SHARE_OF_PURE_NOISE = 0.9  # of the variance; the rest allows for luck
_ROUNDING = 1e-3  # of the spread; float32 sums differ by less when the batch changes
_MOST_LOST_TO_FLOAT32 = 0.01  # of a coordinate's spread
_IMAGES_PER_BATCH = 64
_ONNX_ERRORS = Exception  # those of onnxruntime derive from it directly
_POSITION = "\0position of the release"  # a column that rides along with the raw rows; no user's has this name


class Foreign(Mechanism):
    """A mechanism whose training is unknown."""

    kind: ClassVar[ForeignKind]
    name: str
    digest: str | None = None  # of its weights, if those can be had
    standing_doubts: Sequence[str] = ()  # that hold whatever it releases

    def input_warnings(self, data: AuditData, raw: Arrays) -> list[str]:
        return [
            f"dvpf did not train {self.name}, so it cannot know which rows did. A mechanism hides its training rows "
            "better than new ones: check that the audit rows are not among them."
        ]

    def metadata(self, released: Arrays, release: str, doubts: Iterable[str]) -> FunnelMetadata:
        check_blocks(self.name, released["test"].shape[1], self.blocks)
        if self.stated_blocks is None:
            refuse_unstated_blinding(self.name, released["test"])
        digest = self.digest or hashlib.sha256(released["test"].tobytes()).hexdigest()
        return FunnelMetadata(
            kind=self.kind,
            name=self.name,
            fingerprint=f"{self.kind}-{digest[:16]}",
            latent_dim=released["test"].shape[1],
            release=release,
            epsilon=None,
            delta=None,
            blocks=self.blocks,
            doubts=[*doubts, *self.standing_doubts],
        )


def _differ(first: np.ndarray, second: np.ndarray) -> bool:
    scale = max(first.std(0).max(), _ROUNDING * np.abs(first).max())
    return first.shape != second.shape or bool(np.abs(first - second).max() > _ROUNDING * scale)


class Runnable(Foreign):
    """A mechanism that can be run on any rows."""

    @abstractmethod
    def run(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return its output, unchecked."""

    def _checked(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        z = self.run(x, rng)
        if z.ndim != 2 or len(z) != len(x) or z.dtype.kind not in "fiub":
            raise DvpfError(
                f"{self.name} gave {z.dtype} of shape {z.shape} for {len(x):,} rows. It must give real numbers of "
                f"shape ({len(x)}, width): one vector for each row, in the same order."
            )
        check_width(z.shape[1], self.name)
        with np.errstate(over="ignore"):
            narrow = np.array(z, np.float32, order="C")  # a copy, since it may reuse its buffer
        # Attackers would read nothing in a coordinate that rounding has flattened, though its holder could.
        if z.dtype != np.float32 and np.isfinite(narrow).all():
            spread = np.ptp(z.astype(np.float64), axis=0)
            is_flattened = (np.abs(narrow - z).max(0) > _MOST_LOST_TO_FLOAT32 * spread) & (spread > 0)
            if is_flattened.mean() > 0.5:
                raise DvpfError(
                    f"The outputs of {self.name} differ too little from one another for float32, in which the audit "
                    "works. Centre and scale them."
                )
        return narrow

    def release(self, data: AuditData, raw: Arrays, rng: np.random.Generator) -> Arrays:
        # In one call: a map that it fits or draws anew each time would differ between the attack and the test rows,
        # and attackers would then read nothing, whatever the releases hold.
        z = self._checked(np.concatenate(list(raw.values())), rng)
        released = split_like(raw, z)
        for name, rows in released.items():
            is_broken = ~np.isfinite(rows).all(1)
            if is_broken.any():
                part = data.parts[name]
                raise DvpfError(
                    f"{self.name} gave NaN or infinite values for {part.table.place(int(part.rows[is_broken][0]))}. "
                    "Mend it, or drop such rows."
                )
        return released

    def _shuffles(self, x: np.ndarray, z: np.ndarray, rng: np.random.Generator) -> bool:
        """Tell shuffled rows from pure noise, which is unrelated to its rows too but varies when all rows are one."""
        rows = subsample(len(x), _CHECKED_ROWS, 0)
        if len(rows) < LEAST_ROWS or are_related(as_features(x[rows]), z[rows]):
            return False
        of_one_row = self._checked(x[:1].repeat(len(rows), 0), rng)
        return bool(of_one_row.var(0).sum() < _SHARE_OF_PURE_NOISE * z[rows].var(0).sum())

    def describe(self, data: AuditData, raw: Arrays, released: Arrays) -> FunnelMetadata:
        """Run it twice more, on the test rows in reverse, to see whether it is random or depends on the batch."""
        rng = np.random.default_rng(0)
        first, second = (self._checked(raw["test"][::-1].copy(), rng)[::-1] for _ in range(2))
        if _differ(first, second):
            doubt = (
                f"The outputs of {self.name} depend on the rows, but show no relation to the row in their own place. "
                "Attackers then learn the wrong labels, and anything seems hidden. Make it keep the rows' order."
            )
            return self.metadata(released, "sample", [doubt] if self._shuffles(raw["test"], first, rng) else ())
        doubt = (
            f"A row gets another release from {self.name} in another batch or order, so the figures hold only for "
            "rows that are released together. Fit it beforehand, keep the rows' order, and do not seed its noise anew "
            "in each call."
        )
        return self.metadata(released, "mean", [doubt] if _differ(released["test"], first) else ())


class Function(Runnable):
    kind = "function"

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        # The name is not its repr, which may hold weights or an address in memory.
        named = getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2]
        if inspect.ismethod(function):  # its own name is that of the base class that defines it
            named = f"{type(function.__self__).__name__}.{function.__name__}"
        self.name = "the function" if named == "<lambda>" else named

    @torch.no_grad()
    def _on_tensor(self, x: np.ndarray) -> object:
        rows = torch.tensor(x)
        if not isinstance(self._function, torch.nn.Module):
            return self._function(rows)
        weights = next(self._function.parameters(), rows)
        with evaluating(self._function):
            return self._function(rows.to(weights.device, weights.dtype if rows.is_floating_point() else None))

    def _output(self, x: np.ndarray) -> object:
        """Call the function on an array, or else on a tensor. Each is a copy, which it may change in place."""
        failures = []
        attempts = {"a NumPy array": lambda: self._function(x.copy()), "a torch tensor": lambda: self._on_tensor(x)}
        if isinstance(self._function, torch.nn.Module):
            del attempts["a NumPy array"]
        for form, attempt in attempts.items():
            try:
                return attempt()
            except MemoryError:
                raise
            except Exception as error:  # the user's code may raise anything
                failures.append((f"as {form} ({type(error).__name__}: {' '.join(str(error).split())[:200]})", error))
        raise DvpfError(
            f"{self.name} failed on {x.dtype} rows of shape {x.shape}, {' and '.join(how for how, _ in failures)}. "
            "Give a function that takes such rows."
        ) from failures[0][1]

    def run(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        output = self._output(x)
        if isinstance(output, torch.Tensor) and output.dtype == torch.float64:
            return output.detach().cpu().numpy()
        if isinstance(output, torch.Tensor | list):
            return to_numpy(output, f"The output of {self.name}")
        if not hasattr(output, "__array__"):
            raise DvpfError(f"{self.name} gave a {type(output).__name__}. It must give one dense array of vectors.")
        return np.asarray(output)


def _fixed(side: object) -> int | None:
    return side if isinstance(side, int) and side > 0 else None


class Graph(Runnable):
    kind = "onnx"

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise DvpfError(f"{path} does not exist. Check the path.")
        with refusing(f"{path} is not an ONNX graph that runs", "Export it again.", _ONNX_ERRORS):
            model = read_model(path)
            self._session = open_session(model)
        self.name = path.name
        self.digest = hashlib.sha256(model.SerializeToString()).hexdigest()  # its weights may lie beside it
        metadata = self._session.get_modelmeta().custom_metadata_map
        self._exported_from = metadata.get("fingerprint")
        blocks = metadata.get("blocks")
        if blocks is not None and not blocks.isdecimal():
            raise DvpfError(f"{path} counts {blocks[:60]!r} blocks in its metadata. Export it again.")
        self.stated_blocks = None if blocks is None else int(blocks)
        first, *others = (output.name for output in self._session.get_outputs())
        if others:
            self.standing_doubts = [
                f"Only the output {first!r} of {self.name} was audited, and not {listing(others)}, which may leak. "
                "Export a graph whose one output is all that you release."
            ]
        self._find_inputs(path)

    def _find_inputs(self, path: Path) -> None:
        inputs = {entry.name: entry for entry in self._session.get_inputs()}
        # Only of our own exports is it known what the noise must be. Too much of it would hide a leak.
        self._noise = inputs.pop("noise", None) if self._exported_from else None
        if len(inputs) != 1:
            raise DvpfError(
                f"{path} has the inputs {listing(inputs)}, and dvpf can feed only the rows. Audit it from Python, "
                "as a function that supplies the others."
            )
        (self._rows,) = inputs.values()
        if self._rows.type not in NUMBER_TYPES or len(self._rows.shape) not in (2, 4):
            raise DvpfError(
                f"{path} takes {self._rows.type} of shape {self._rows.shape}. It must take floats of shape "
                "[rows, width], or images as [rows, 3, height, width]."
            )

    def as_input(self, table: Table) -> Table:
        if "funnel" in table.stamp and table.stamp["funnel"]["fingerprint"] == self._exported_from:
            raise DvpfError(f"{table.name} was already released by this funnel. Give it the raw rows.")
        sides = [_fixed(side) for side in self._rows.shape[1:]]
        if table.images is not None and len(sides) == 3 and sides[1] and sides[2]:
            table = replace(table, image_size=(sides[1], sides[2]))
        fits = len(sides) == len(table.shape) and all(a in (None, b) for a, b in zip(sides, table.shape, strict=True))
        if not fits or (table.images is None and self._rows.type == "tensor(uint8)"):
            raise DvpfError(
                f"{self.name} takes {self._rows.type} of shape {self._rows.shape}, but each row of {table.name} has "
                f"shape {list(table.shape)}. Give the rows that the graph was made for."
            )
        return table

    def screen(self, table: Table) -> np.ndarray:
        """Also leave out the rows that our own graphs refuse, for which they give NaN."""
        is_usable = super().screen(table)
        if self._exported_from is None or table.images is not None:
            return is_usable
        rng = np.random.default_rng(0)
        is_accepted = is_usable & np.concatenate([np.isfinite(self.run(x, rng)).all(1) for x in table.chunks()])
        refused = is_usable.sum() - is_accepted.sum()
        if are_mostly_foreign(is_accepted.sum(), refused):
            raise DvpfError(
                f"{self.name} refuses {refused:,} of the {len(table):,} rows of {table.name}. {FOREIGN_ROWS}"
            )
        return is_accepted

    def _run_batch(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        number_type = NUMBER_TYPES[self._rows.type]
        needs_scaling = x.ndim == 4 and number_type is not np.uint8
        feed = {self._rows.name: (x / 255 if needs_scaling else x).astype(number_type)}
        if self._noise is not None:
            feed["noise"] = rng.standard_normal((len(x), self._noise.shape[1]), np.float32)
        with refusing(f"{self.name} failed on rows of shape {x.shape}", "Export it again.", _ONNX_ERRORS):
            z = np.asarray(self._session.run(None, feed)[0])
        if z.shape[:1] != (len(x),):
            raise DvpfError(f"{self.name} gave shape {z.shape} for {len(x):,} rows. It must give one vector for each.")
        return z.reshape(len(x), -1)

    def run(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        size = _fixed(self._rows.shape[0]) or min(len(x), _IMAGES_PER_BATCH if x.ndim == 4 else len(x))
        # The last batch is filled up with the first rows.
        batches = (x.take(range(start, start + size), 0, mode="wrap") for start in range(0, len(x), size))
        return np.concatenate([self._run_batch(batch, rng) for batch in batches])[: len(x)]


class FinishedRows(Foreign):
    """Rows that something else has released already, each paired with its raw row."""

    kind = "table"

    def __init__(self, released: Sequence[Table], raw: Sequence[Table], key: str | None) -> None:
        """`raw` is every table of the audit, in the order of the command's options."""
        for table in released:
            if table.images is not None:
                raise DvpfError(f"{table.name} holds images, and --released takes vectors. Run `dvpf embed` on them.")
        self._source = ", ".join(Path(table.name).name for table in released)
        self.name = f"the mechanism behind {self._source}"
        self._released = concatenate(released, self._source)
        self.stated_blocks = agreed_blocks(stamped_blocks(released))
        self.sources = self._released.sources
        self._paired = list(zip(raw, pair_rows(raw, released, key), strict=True))

    def positions(self, table: Table) -> np.ndarray | None:
        """Return where each row's release lies, or None if the table has none."""
        return next(positions for paired, positions in self._paired if paired is table)

    def as_input(self, table: Table) -> Table:
        if (positions := self.positions(table)) is None:
            raise DvpfError(f"{self._source} has no release of any row of {table.name}. Add them with --released.")
        return replace(table, columns={**table.columns, _POSITION: pa.chunked_array([positions])})

    def release(self, data: AuditData, raw: Arrays, rng: np.random.Generator) -> Arrays:
        positions = {name: data.parts[name].table.column(_POSITION).to_numpy()[data.parts[name].rows] for name in raw}
        return {name: self._released.take(rows) for name, rows in positions.items()}

    def _doubts(self) -> Iterator[str]:
        """Warn of releases that seem paired with the wrong rows. They get the wrong labels, and seem to hide all."""
        for table, positions in self._paired:
            if positions is None or len(table) < LEAST_ROWS or table.images is not None:
                continue
            rows = subsample(len(table), _CHECKED_ROWS, 0)
            if not are_related(table.take(rows), self._released.take(positions[rows])):
                yield (
                    f"The releases paired with {Path(table.name).name} show no relation to its raw rows. Unless they "
                    "are almost pure noise, the key pairs the wrong rows, and then any mechanism seems to hide all."
                )

    def describe(self, data: AuditData, raw: Arrays, released: Arrays) -> FunnelMetadata:
        return self.metadata(released, "unknown", self._doubts())
