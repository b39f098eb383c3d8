"""Shuffled batches from one tensor in memory, or from shards on disk when X is too large for that."""

import copy
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dvpf.data.table import IN_MEMORY_BYTES, Table, with_spans
from dvpf.models.batch import Batch

SHARD_BYTES = 64 * 2**20

_Shard = tuple[np.ndarray, np.ndarray | Path]  # positions in the table, and their X or the file that holds it


class BatchSource:
    """Serves a table's rows as batches, with their class codes and the source that each came from."""

    def __init__(
        self,
        table: Table,
        rows: np.ndarray,
        codes: dict[str, np.ndarray],
        source: np.ndarray,
        spool: Callable[[], Path],
        seed: int,
    ) -> None:
        """Use the table's sorted `rows`. Shards, if any are needed, go in the folder that `spool` makes."""
        self.shape = table.shape
        self.rows = rows
        self._dtype = np.dtype(np.float32 if table.images is None else np.uint8)
        self.codes = codes
        self.origins = source
        self._seed = seed
        size = len(rows) * table.row_bytes
        if size <= IN_MEMORY_BYTES:
            self._shards: list[_Shard] = [(rows, table.take(rows))]
        else:
            self._shards = self._spool(table, -(-size // SHARD_BYTES), spool())

    def _spool(self, table: Table, count: int, folder: Path) -> list[_Shard]:
        # Rows go to random shards, so that a file sorted by class still gives mixed batches.
        shard_of = np.full(len(table), -1)
        shard_of[self.rows] = np.random.default_rng(self._seed).permutation(len(self.rows)) % count
        paths = [folder / f"shard-{number}" for number in range(count)]
        for span, chunk in with_spans(table.chunks()):
            targets = shard_of[span]
            for number in np.unique(targets[targets >= 0]):
                with paths[number].open("ab") as file:
                    file.write(chunk[targets == number].data)
        return [(np.flatnonzero(shard_of == number), path) for number, path in enumerate(paths)]

    def relabelled(self, codes: dict[str, np.ndarray], origins: np.ndarray) -> "BatchSource":
        changed = copy.copy(self)
        changed.codes = codes
        changed.origins = origins
        return changed

    def __len__(self) -> int:
        return len(self.rows)

    def _open(self, shard: _Shard, device: torch.device | str) -> tuple[Tensor, dict[str, Tensor], Tensor]:
        rows, content = shard
        x = np.fromfile(content, self._dtype).reshape(-1, *self.shape) if isinstance(content, Path) else content
        codes = {name: torch.from_numpy(values[rows]).to(device) for name, values in self.codes.items()}
        return torch.from_numpy(x).to(device), codes, torch.from_numpy(self.origins[rows]).to(device)

    def in_order(self, size: int = 8192, device: torch.device | str = "cpu") -> Iterator[Batch]:
        """Yield every row once, for statistics."""
        for shard in self._shards:
            x, codes, source = self._open(shard, device)
            for start in range(0, len(x), size):
                part = slice(start, start + size)
                yield Batch.of(x[part], {name: values[part] for name, values in codes.items()}, source[part])

    def sample(self, most: int, device: torch.device | str = "cpu") -> Batch:
        return next(self.epoch(0, most, device))

    def batches_per_epoch(self, size: int, ranks: int = 1) -> int:
        return sum(max(len(rows) // (size * ranks), 1) for rows, _ in self._shards)

    def epoch(
        self, number: int, size: int, device: torch.device | str, rank: int = 0, ranks: int = 1
    ) -> Iterator[Batch]:
        """Yield this rank's batches. Their order depends on the seed and `number` alone, so a run can resume."""
        rng = np.random.default_rng([self._seed, number])
        for index in rng.permutation(len(self._shards)):
            x, codes, source = self._open(self._shards[index], device)
            order = torch.from_numpy(rng.permutation(len(x))).to(device)
            for step in range(max(len(x) // (size * ranks), 1)):
                rows = order[step * size * ranks : (step + 1) * size * ranks][rank::ranks]
                yield Batch.of(x.index_select(0, rows), {name: v[rows] for name, v in codes.items()}, source[rows])
