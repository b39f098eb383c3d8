"""Everything that a run learns from, with the statistics of it that methods ask for."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from dvpf.data.batches import BatchSource
from dvpf.data.labels import Labels
from dvpf.data.table import Table
from dvpf.errors import listing, warn
from dvpf.models.batch import Batch, Task
from dvpf.statistics.moments import Principal
from dvpf.training.enrolment import Enrolment
from dvpf.training.genuine_pairs import TmrEvaluator
from dvpf.training.hiding import TrainingSample
from dvpf.training.validation import Validation

_ROWS_PER_DIMENSION = 20
_RARE_CLASS_ROWS = 100
_NOMINAL_IMAGE_RANK = 32  # pixels have no useful rank; this one sizes Z and the warnings about few rows


@dataclass(frozen=True)
class TrainingData:
    table: Table
    task: Task
    source: BatchSource
    validation: Validation | None
    fingerprints: np.ndarray  # of the rows that train the funnel or choose its checkpoint
    digest: str  # of all rows and labels
    lengths: list[float]  # of the vectors: low, typical and high
    people: np.ndarray  # a number for each row's person
    noise_floor: float
    device: torch.device  # on which statistics are worked out
    gaps: dict[str, np.ndarray]  # the training rows that are to be self-labelled, by attribute
    self_labels: dict[str, dict[str, str | float]] = field(default_factory=dict)  # how that went
    enrolled: Enrolment | None = None  # a gallery's people, at whom the fit is aimed
    working_rank: int | None = None  # a fit reads only this many of the widest directions
    stratifying: tuple[str, ...] | None = None  # the attributes whose classes get cells of their own; None for all
    memo: dict[Any, Any] = field(default_factory=dict)  # what was worked out from these rows, for the next fit on them

    def batches(self) -> Iterator[Batch]:
        return self.source.in_order(device=self.device)

    def verified_by(self, evaluator: TmrEvaluator) -> "TrainingData":
        """Return the data with utility measured by this evaluator."""
        return replace(self, validation=self.validation and replace(self.validation, evaluator=evaluator))

    @cached_property
    def counts(self) -> dict[str, np.ndarray]:
        """The training rows in each class of each sensitive attribute."""
        codes, rows = self.source.codes, self.source.rows
        return {name: Labels(classes, codes[name][rows]).counts() for name, classes in self.task.sensitive.items()}

    @property
    def all_directions(self) -> Principal:
        if Principal not in self.memo:
            chunks = (batch.x for batch in self.batches())
            shape = (len(self.source), *self.table.shape)
            self.memo[Principal] = Principal.fit(chunks, shape, self.table.name, self.noise_floor)
        return self.memo[Principal]

    @cached_property
    def principal(self) -> Principal:
        return self.all_directions if self.working_rank is None else self.all_directions.widest(self.working_rank)

    @property
    def stratum_attributes(self) -> tuple[str, ...]:
        return tuple(self.task.sensitive) if self.stratifying is None else self.stratifying

    @property
    def has_images(self) -> bool:
        return self.table.images is not None

    @property
    def rank(self) -> int:
        return _NOMINAL_IMAGE_RANK if self.has_images else self.principal.basis.shape[1]

    @property
    def contrasts(self) -> int:
        """How many directions the class means can differ in."""
        return sum(len(classes) - 1 for classes in self.task.sensitive.values())

    @cached_property
    def strata(self) -> int:
        """How many combinations of source and classes the training rows have."""
        keys = [self.source.origins, *(self.source.codes[name] for name in self.stratum_attributes)]
        return len(np.unique(np.stack(keys, 1)[self.source.rows], axis=0))

    @cached_property
    def independence(self) -> np.ndarray:
        """For each source, the share of a row that is news: 1 if nobody repeats, 1/k if everyone has k rows."""
        origins, people = self.source.origins[self.source.rows], self.people[self.source.rows]
        repeats = np.bincount(people)[people]
        return np.bincount(origins) / np.bincount(origins, repeats).clip(1)

    @property
    def independent_rows(self) -> float:
        return float(self.independence[self.source.origins[self.source.rows]].sum())

    @property
    def sample(self) -> TrainingSample | None:
        """Some training rows for quick attackers, or None without an attribute to attack."""
        if TrainingSample not in self.memo and self.task.sensitive:
            self.memo[TrainingSample] = TrainingSample(self.table, self.source, self.people, list(self.task.sensitive))
        return self.memo.get(TrainingSample)

    def warn_if_thin(self) -> None:
        rank = self.rank
        if len(self.source) < _ROWS_PER_DIMENSION * rank:
            warn(
                f"{len(self.source):,} training rows are too few for {rank} dimensions: the funnel will hide less on "
                f"new rows than on these. Aim for {_ROWS_PER_DIMENSION * rank:,} or more, and audit on other rows."
            )
        for name, counts in self.counts.items():
            least = max(_RARE_CLASS_ROWS, rank)
            if rare := [label for label, n in zip(self.task.sensitive[name], counts, strict=True) if n < least]:
                warn(
                    f"{name}: {listing(rare, 5)} too rare to protect (under {least} training rows). Add rows or "
                    "merge classes."
                )
