"""Everything a run learns from, checked before any training: rows, labels and the validation split."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dvpf.attacks.preconditions import STRAY_TRAINING_ROWS
from dvpf.data.batches import Batch, BatchSource
from dvpf.data.importers.choice import column_key
from dvpf.data.labels import (
    IDENTITY,
    MISSING,
    Labels,
    check_named_alike,
    missing_labels,
    read_attribute,
    read_identities,
    require_complete,
)
from dvpf.data.numbers import read_in_ranges, read_numbers
from dvpf.data.screening import check_one_scale, length_range, refuse_wild_rows, row_lengths, zero_rows
from dvpf.data.splits import groups_of, hold_out, place_in_group, subsample
from dvpf.data.stamps import row_fingerprints
from dvpf.data.table import Table, concatenate
from dvpf.errors import DvpfError, listing, warn
from dvpf.progress import say
from dvpf.runtime import statistics_device
from dvpf.statistics.principal import Principal
from dvpf.training.hiding import TrainingSample
from dvpf.training.objectives.steps import Task
from dvpf.training.recipe import Recipe
from dvpf.training.validation import Validation

_LEAST_ROWS = 20
_MOST_VALIDATION_BYTES = 2**28
_ROWS_PER_DIMENSION = 20
_RARE_CLASS_ROWS = 100
_NOMINAL_IMAGE_RANK = 32  # pixels have no useful rank; this one sizes Z and the warnings about few rows


@dataclass(frozen=True)
class TrainingData:
    table: Table
    task: Task
    source: BatchSource
    counts: dict[str, np.ndarray]  # training rows per class of each sensitive attribute
    validation: Validation | None
    fingerprints: np.ndarray  # of the rows that train the funnel or choose its checkpoint
    digest: str  # of all rows and labels
    lengths: list[float]  # of the vectors: low, typical and high
    people: np.ndarray  # a number for each row's person
    noise_floor: float
    device: torch.device  # on which statistics are worked out
    gaps: dict[str, np.ndarray]  # the training rows that are to be self-labelled, by attribute
    self_labels: dict[str, dict[str, str | float]] = field(default_factory=dict)  # how that went
    working_rank: int | None = None  # a fit reads only this many of the widest directions
    stratifying: tuple[str, ...] | None = None  # the attributes whose classes get cells of their own; None for all
    memo: dict[Any, Any] = field(default_factory=dict)  # what was worked out from these rows, for the next fit on them

    def batches(self) -> Iterator[Batch]:
        return self.source.in_order(device=self.device)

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
        """None without an attribute to attack."""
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


def _links_all_classes(codes: np.ndarray, origin: np.ndarray) -> bool:
    """Whether matching the classes inside each source makes all of them alike."""
    sources = [set(codes[origin == number].tolist()) - {MISSING} for number in np.unique(origin)]
    linked = max(sources, key=len, default=set())
    for _ in sources:
        linked = linked.union(*(classes for classes in sources if classes & linked))
    return all(classes <= linked for classes in sources)


def _people_only(table: Table, identity: str | None) -> Table:
    """Whatever labels an unlabelled table has are not used."""
    if table.images is not None:
        raise DvpfError(f"{table.name}: --unlabelled takes vectors. Run `dvpf embed` on the images first.")
    name = table.find(identity or IDENTITY)
    return replace(table, columns={name: table.column(name)} if name else {})


def _read_column(
    tables: Sequence[Table], validation: Sequence[Table], name: str, bins: int, may_have_gaps: bool, needs_pairs: bool
) -> Labels:
    """One named column over all rows. A source may lack it."""
    everything = [*tables, *validation]
    if (ranges := read_in_ranges(everything, name, bins)) is not None:
        say(f"{name} holds numbers, so its classes are the ranges {listing(ranges.classes)}. --bins sets how many.")
        if not may_have_gaps:
            require_complete(everything, name, ranges)
        return ranges
    read_attribute(tables, name, may_have_gaps=may_have_gaps)
    if validation and (not needs_pairs or any(table.find(name) for table in validation)):
        read_attribute(validation, name, may_have_gaps=may_have_gaps)
    return read_attribute(everything, name, may_have_gaps=may_have_gaps)


def _screened(tables: Sequence[Table]) -> tuple[np.ndarray, np.ndarray]:
    """Check every vector, and return the rows' fingerprints and lengths."""
    fingerprints, lengths = [], []
    for table in tables:
        typical, distances, own = np.median(next(table.chunks()), 0), [], []
        for chunk in table.chunks():
            fingerprints.append(row_fingerprints(chunk))
            distances.append(row_lengths(chunk - typical))
            own.append(row_lengths(chunk))
        lengths.append(np.concatenate(own))
        refuse_wild_rows(table, np.concatenate(distances) * (lengths[-1] > 0))
        for message in zero_rows(table, lengths[-1], "They are left out of training."):
            warn(message)
    check_one_scale(tables, lengths)
    return np.concatenate(fingerprints), np.concatenate(lengths)


def _within_cap(identities: np.ndarray | None, groups: np.ndarray, recipe: Recipe) -> np.ndarray:
    """A few much-photographed people would otherwise stand for their whole class."""
    if not recipe.rows_per_person or identities is None:
        return np.ones(len(groups), bool)
    usual = np.median(np.unique(identities[identities != MISSING], return_counts=True)[1].tolist() or [1])
    used = place_in_group(groups) < max(recipe.rows_per_person, recipe.rows_per_median * usual)
    if not used.all():
        say(f"Leaving out {(~used).sum():,} rows of people who have far more rows than most.")
    return used


def _hold_out_of_each(
    origin: np.ndarray, groups: np.ndarray, used: np.ndarray, strata: np.ndarray, most: int, share: float, seed: int
) -> np.ndarray:
    held = np.zeros(len(origin), bool)
    for number, size in enumerate(np.bincount(origin)):
        rows = used & (origin == number)
        if rows.any():
            held[rows] = hold_out(groups[rows], min(share, most / size), seed, strata[rows])
    return held


def _new_to_the_funnel(held: np.ndarray, is_training_row: np.ndarray) -> np.ndarray:
    """A funnel hides its training rows far better than new ones, so they must not judge it."""
    repeated = (held & is_training_row).sum()
    if repeated <= STRAY_TRAINING_ROWS * held.sum():
        return held
    found = f"{repeated / held.sum():.0%} of the validation rows are also training rows"
    if held.sum() - repeated < _LEAST_ROWS:
        raise DvpfError(f"{found}, which would flatter the funnel. Give other rows as --validation, or leave it out.")
    warn(f"{found}, so they are left out of the validation.")
    return held & ~is_training_row


def gather(
    tables: Sequence[Table],
    sensitive: Sequence[str],
    *,
    recipe: Recipe,
    spool: Callable[[], Path],
    validation: Sequence[Table] = (),
    unlabelled: Sequence[Table] = (),
    utility: str | None = None,
    identity: str | None = None,
    hidden_people: str | None = None,
    needs_validation: bool = False,
    needs_pairs: bool = False,
    needs_labels: bool = True,
    tunes: bool = True,
    image_size: tuple[int, int] | None = None,
    seed: int = 0,
) -> TrainingData:
    """With `needs_pairs`, validation rows that have identities are of use even without labels.

    With `tunes`, they choose among close candidates, so more are held out.

    `hidden_people` is the identity column, if the funnel is to hide it. It is no part of `sensitive`.
    """
    named, labelled = [*sensitive, *([utility] if utility else [])], tables
    for table in labelled:
        if needs_labels and not any(map(table.find, named)):
            table.column(named[0])
    tables = [*labelled, *(_people_only(table, identity) for table in unlabelled)]
    everything = [replace(table, image_size=image_size) for table in (*tables, *validation)]
    fillable = [name for name in sensitive if tables[0].images is None]
    labels = {
        name: _read_column(tables, validation, name, recipe.bins, name in fillable, needs_pairs) for name in named
    }
    for name, column in labels.items():
        for message in missing_labels(everything, name, column, "Those that train get a guessed label."):
            warn(message)
        if column_key(name) != column_key(identity or IDENTITY):
            check_named_alike(everything, name, column)
    task = Task({name: labels[name].classes for name in sensitive}, utility, labels[utility].classes if utility else [])
    if len({table.images is None for table in everything}) > 1:
        raise DvpfError(f"{listing(t.name for t in everything)} mix images and vectors. Give one kind.")
    joined = concatenate(everything, ", ".join(table.name for table in tables)).decoded()
    codes = {name: column.codes for name, column in labels.items()}
    origin = np.repeat(np.arange(len(everything)), list(map(len, everything)))
    # When identity is itself the label, attackers have to know each person, so rows are split and not people.
    splits_people = column_key(identity or IDENTITY) not in map(column_key, named)
    identities = read_identities(everything, hidden_people or identity) if splits_people else None

    groups = groups_of(identities, len(joined))
    if joined.images is None:
        fingerprints, lengths = _screened(everything)
    else:
        fingerprints, lengths = (
            np.concatenate([row_fingerprints(chunk) for chunk in joined.chunks()]),
            np.ones(len(joined)),
        )
    used = _within_cap(identities, groups, recipe) & (lengths > 0)
    held = used & (origin >= len(tables))
    if needs_validation and not validation:
        is_of_use = np.any([values != MISSING for values in codes.values()], 0) if named else origin < len(labelled)
        if needs_pairs and identities is not None:
            is_of_use |= identities != MISSING
        check = recipe.check
        most = check.held_out_to_tune if tunes else check.held_out_to_check
        classes = codes[named[0]] if named else origin
        drawn = _hold_out_of_each(origin, groups, used & is_of_use, classes, most, check.held_out_share, seed)
        held = used & np.isin(groups, groups[drawn])
    training, gaps = np.flatnonzero(used & ~held), {}
    for name in fillable:  # a source that lacks the whole column, and was not given as unlabelled, stays without it
        is_wanted = np.array(
            [bool(table.find(name)) or number >= len(labelled) for number, table in enumerate(everything)]
        )
        if len(rows := training[is_wanted[origin[training]] & (codes[name][training] == MISSING)]):
            gaps[name] = rows
    if unlinked := [name for name in sensitive if not _links_all_classes(codes[name][training], origin[training])]:
        warn(f"No source sets all classes of {listing(unlinked)} against one another, so the sources are pooled.")
        origin = np.zeros_like(origin)
    if len(training) < _LEAST_ROWS:
        raise DvpfError(
            f"{joined.name} has too few rows: {len(training)} to train on. Give at least {_LEAST_ROWS}, ideally "
            "thousands."
        )

    digest = hashlib.sha256(b"".join(part.tobytes() for part in (fingerprints, held, origin)))
    if validation:
        held = _new_to_the_funnel(held, np.isin(fingerprints, fingerprints[training]))
    if hidden_people is not None and identities is not None:
        codes[hidden_people] = identities  # for the validation's linkers to learn from
    source = BatchSource(joined, training, codes, origin, spool, seed)
    held_out = None
    if needs_validation and held.sum() >= _LEAST_ROWS:
        most = min(recipe.check.most_validation_rows, _MOST_VALIDATION_BYTES // int(np.prod(joined.shape)))
        rows = np.flatnonzero(held)[subsample(int(held.sum()), most, seed, origin[held])]
        numbers = {name: read_numbers(everything, name) for name in sensitive}
        held_out = Validation(
            x=joined.take(rows),
            codes={name: values[rows] for name, values in codes.items()},
            source=origin[rows],
            identities=None if identities is None else identities[rows],
            task=task,
            training_rows=source.sample(most),
            hidden_people=hidden_people,
            numbers={name: replace(one, values=one.values[rows]) for name, one in numbers.items() if one},
            settings=recipe.attackers,
        )
    digest.update(b"".join(values.tobytes() for values in codes.values()))
    return TrainingData(
        table=joined,
        task=task,
        source=source,
        counts={name: Labels(classes, codes[name][training]).counts() for name, classes in task.sensitive.items()},
        validation=held_out,
        fingerprints=np.unique(fingerprints[used]),
        digest=digest.hexdigest()[:16],
        lengths=length_range(lengths),
        people=groups,
        noise_floor=recipe.sizes.noise_floor,
        device=statistics_device(),
        gaps=gaps,
    )
