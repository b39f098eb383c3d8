"""An ONNX graph from rows to vectors."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from dvpf.audit.mechanisms.base import Arrays
from dvpf.audit.mechanisms.foreign import Runnable
from dvpf.audit.metadata import FunnelFacts
from dvpf.data.table import Table
from dvpf.errors import DvpfError, listing
from dvpf.faces.onnx_models import NUMBER_TYPES, open_session, read_model
from dvpf.models.release import FOREIGN_ROWS

_IMAGES_PER_BATCH = 64


def _fixed(side: object) -> int | None:
    return side if isinstance(side, int) and side > 0 else None


class Graph(Runnable):
    kind = "onnx"

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise DvpfError(f"{path} does not exist. Check the path.")
        try:
            model = read_model(path)
            self._session = open_session(model)
        except Exception as error:  # onnxruntime's errors derive from Exception directly
            raise DvpfError(f"{path} is not an ONNX graph that runs ({str(error)[:200]}). Export it again.") from error
        self.name = path.name
        self._digest = hashlib.sha256(model.SerializeToString()).hexdigest()[:16]  # its weights may lie beside it
        metadata = self._session.get_modelmeta().custom_metadata_map
        self._exported_from = metadata.get("fingerprint")
        blocks = metadata.get("blocks")
        if blocks is not None and not blocks.isdecimal():
            raise DvpfError(f"{path} counts {blocks[:60]!r} blocks in its metadata. Export it again.")
        self.stated_blocks = None if blocks is None else int(blocks)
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
        """Our own graphs give NaN for the rows that they refuse."""
        is_usable = super().screen(table)
        if self._exported_from is None or table.images is not None:
            return is_usable
        rng = np.random.default_rng(0)
        is_accepted = is_usable & np.concatenate([np.isfinite(self.run(x, rng)).all(1) for x in table.chunks()])
        if 2 * is_accepted.sum() < is_usable.sum():
            refused = is_usable.sum() - is_accepted.sum()
            raise DvpfError(
                f"{self.name} refuses {refused:,} of the {len(table):,} rows of {table.name}. {FOREIGN_ROWS}"
            )
        return is_accepted

    def facts(self, released: Arrays, release: str, doubts: Iterable[str]) -> FunnelFacts:
        first, *others = (output.name for output in self._session.get_outputs())
        if others:
            doubt = (
                f"Only the output {first!r} of {self.name} was audited, and not {listing(others)}, which may leak. "
                "Export a graph whose one output is all that you release."
            )
            doubts = [*doubts, doubt]
        return super().facts(released, release, doubts)

    def fingerprint(self, released: Arrays) -> str:
        return self._digest

    def _run_batch(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        number_type = NUMBER_TYPES[self._rows.type]
        needs_scaling = x.ndim == 4 and number_type is not np.uint8
        feed = {self._rows.name: (x / 255 if needs_scaling else x).astype(number_type)}
        if self._noise is not None:
            feed["noise"] = rng.standard_normal((len(x), self._noise.shape[1]), np.float32)
        try:
            z = np.asarray(self._session.run(None, feed)[0])
        except Exception as error:  # as above
            raise DvpfError(
                f"{self.name} failed on rows of shape {x.shape} ({str(error)[:200]}). Export it again."
            ) from error
        if z.shape[:1] != (len(x),):
            raise DvpfError(f"{self.name} gave shape {z.shape} for {len(x):,} rows. It must give one vector for each.")
        return z.reshape(len(x), -1)

    def run(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        size = _fixed(self._rows.shape[0]) or min(len(x), _IMAGES_PER_BATCH if x.ndim == 4 else len(x))
        # The last batch is filled up with the first rows.
        batches = (x.take(range(start, start + size), 0, mode="wrap") for start in range(0, len(x), size))
        return np.concatenate([self._run_batch(batch, rng) for batch in batches])[: len(x)]
