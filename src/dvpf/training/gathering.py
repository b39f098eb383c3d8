"""Read and check the rows and labels of a run, and hold its validation rows out."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dvpf.attacks.preconditions import STRAY_TRAINING_ROWS
from dvpf.data.batches import BatchSource
from dvpf.data.labels import (
    IDENTITY,
    MISSING,
    Labels,
    check_named_alike,
    missing_labels,
    read_attribute,
    read_identities,
    read_in_ranges,
    read_numbers,
    require_complete,
)
from dvpf.data.names import column_key
from dvpf.data.screening import check_one_scale, length_range, refuse_as_input, refuse_wild_rows, row_lengths, zero_rows
from dvpf.data.splits import groups_of, hold_out, place_in_group, subsample
from dvpf.data.stamps import Stamp
from dvpf.data.table import Table, common_stamp, concatenate, fingerprints_of
from dvpf.errors import DvpfError, listing, warn
from dvpf.inference.evidence import Sample
from dvpf.models.batch import Task
from dvpf.runtime import say, statistics_device
from dvpf.training.config import FitConfig
from dvpf.training.enrolment import read_enrolment
from dvpf.training.genuine_pairs import NewPhotoPairs, RealPairs, TmrEvaluator, read_real_pairs
from dvpf.training.request import Request
from dvpf.training.training_data import TrainingData
from dvpf.training.validation import Validation
from dvpf_gallery.fitted import row_fingerprints

_LEAST_ROWS = 20
_MOST_VALIDATION_BYTES = 2**28


@dataclass(frozen=True, kw_only=True)
class Sources:
    """The tables of a run, by the argument that gave them."""

    labelled: Sequence[Table]
    validation: Sequence[Table]
    unlabelled: Sequence[Table]
    verification: Sequence[Table]
    enrolled: Sequence[Table] = ()

    def checked_stamp(self) -> Stamp:
        """Return what all tables say of their making. Refuse those that disagree, or that no funnel can take."""
        tables = [*self.labelled, *self.validation, *self.unlabelled, *self.enrolled, *self.verification]
        for table in tables:
            refuse_as_input(table)
        return common_stamp(tables)


@dataclass(frozen=True, kw_only=True)
class _Rows:
    """The labelled, unlabelled and validation tables in that order, joined. Each array has an entry for every row."""

    tables: list[Table]
    joined: Table
    task: Task
    codes: dict[str, np.ndarray]
    origin: np.ndarray  # the number of the row's table
    identities: np.ndarray | None
    people: np.ndarray  # the identities, with a person of its own for each row that has none
    hidden_people: str | None  # the identity column, if the funnel is to hide it; it is no part of the task
    fingerprints: np.ndarray
    lengths: np.ndarray


def _people_only(table: Table, identity: str | None) -> Table:
    """Return an unlabelled table without whatever labels it has."""
    if table.images is not None:
        raise DvpfError(f"{table.name}: --unlabelled takes vectors. Run `dvpf embed` on the images first.")
    name = table.find(identity or IDENTITY)
    return replace(table, columns={name: table.column(name)} if name else {})


def _needs_pairs(request: Request, config: FitConfig) -> bool:
    """Whether a TMR is wanted, so that validation rows with identities are of use even without labels."""
    return request.min_tmr is not None or config.measures_width


def _read_column(
    tables: Sequence[Table], validation: Sequence[Table], name: str, request: Request, config: FitConfig
) -> Labels:
    """Read one named column over all rows. A source may lack it."""
    may_have_gaps = name != request.utility and tables[0].images is None
    everything = [*tables, *validation]
    if (ranges := read_in_ranges(everything, name, config.bins)) is not None:
        say(f"{name} holds numbers, so its classes are the ranges {listing(ranges.classes)}. --bins sets how many.")
        if not may_have_gaps:
            require_complete(everything, name, ranges)
        return ranges
    read_attribute(tables, name, may_have_gaps=may_have_gaps)
    if validation and (not _needs_pairs(request, config) or any(table.find(name) for table in validation)):
        read_attribute(validation, name, may_have_gaps=may_have_gaps)
    return read_attribute(everything, name, request.classes.get(name, ()), may_have_gaps=may_have_gaps)


def _screen(tables: Sequence[Table], joined: Table) -> tuple[np.ndarray, np.ndarray]:
    """Check every vector, and return the rows' fingerprints and lengths. An image counts as of length 1."""
    if joined.images is not None:
        return fingerprints_of(joined), np.ones(len(joined))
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


def _read_rows(sources: Sources, request: Request, config: FitConfig, image_size: tuple[int, int] | None) -> _Rows:
    hidden_people = request.person if config.hides_people else None
    sensitive = [name for name in request.sensitive if name != hidden_people]
    named = [*sensitive, request.utility] if request.utility else sensitive
    for table in sources.labelled:
        if config.needs_labels and not any(map(table.find, named)):
            table.column(named[0])
    training = [*sources.labelled, *(_people_only(table, request.identity) for table in sources.unlabelled)]
    tables = [replace(table, image_size=image_size) for table in (*training, *sources.validation)]
    identity = column_key(request.identity or IDENTITY)
    labels = {}
    for name in named:
        labels[name] = _read_column(training, sources.validation, name, request, config)
        for message in missing_labels(tables, name, labels[name], "Those that train get a guessed label."):
            warn(message)
        if column_key(name) != identity:
            check_named_alike(tables, name, labels[name])
    if len({table.images is None for table in tables}) > 1:
        raise DvpfError(f"{listing(table.name for table in tables)} mix images and vectors. Give one kind.")
    joined = concatenate(tables, ", ".join(table.name for table in training)).decoded()
    # When identity is itself the label, attackers have to know each person, so rows are split and not people.
    splits_people = identity not in map(column_key, named)
    identities = read_identities(tables, hidden_people or request.identity) if splits_people else None
    fingerprints, lengths = _screen(tables if len(tables) > 1 else [joined], joined)  # which may be in memory
    utility_classes = labels[request.utility].classes if request.utility else []
    return _Rows(
        tables=tables,
        joined=joined,
        task=Task({name: labels[name].classes for name in sensitive}, request.utility, utility_classes),
        codes={name: column.codes for name, column in labels.items()},
        origin=np.repeat(np.arange(len(tables)), list(map(len, tables))),
        identities=identities,
        people=groups_of(identities, len(joined)),
        hidden_people=hidden_people,
        fingerprints=fingerprints,
        lengths=lengths,
    )


def _within_cap(rows: _Rows, config: FitConfig) -> np.ndarray:
    """Return which rows are used of each person. A few much-photographed people would stand for their whole class."""
    if not config.rows_per_person or rows.identities is None:
        return np.ones(len(rows.people), bool)
    usual = np.median(np.unique(rows.identities[rows.identities != MISSING], return_counts=True)[1].tolist() or [1])
    used = place_in_group(rows.people) < max(config.rows_per_person, config.rows_per_median * usual)
    if not used.all():
        say(f"Leaving out {(~used).sum():,} rows of people who have far more rows than most.")
    return used


def _hold_out(rows: _Rows, used: np.ndarray, sources: Sources, request: Request, config: FitConfig) -> np.ndarray:
    """Return which rows validate: whole people, drawn from each source."""
    columns = list(rows.codes.values())
    is_of_use = np.any([codes != MISSING for codes in columns], 0) if columns else rows.origin < len(sources.labelled)
    if _needs_pairs(request, config) and rows.identities is not None:
        is_of_use |= rows.identities != MISSING
    check = config.check
    most = check.held_out_to_tune if config.trains_encoder or request.is_search else check.held_out_to_check
    strata = columns[0] if columns else rows.origin
    drawn = np.zeros(len(used), bool)
    for number, size in enumerate(np.bincount(rows.origin)):
        own = used & is_of_use & (rows.origin == number)
        if own.any():
            drawn[own] = hold_out(rows.people[own], min(check.held_out_share, most / size), request.seed, strata[own])
    return used & np.isin(rows.people, rows.people[drawn])


def _gaps(rows: _Rows, training: np.ndarray, sources: Sources) -> dict[str, np.ndarray]:
    """Return the training rows to self-label. A source that lacks a whole column gets none, unless it is unlabelled."""
    gaps = {}
    for name in rows.task.sensitive if rows.joined.images is None else ():
        is_wanted = np.array([bool(table.find(name)) for table in rows.tables])
        is_wanted[len(sources.labelled) :] = True
        if len(missing := training[is_wanted[rows.origin[training]] & (rows.codes[name][training] == MISSING)]):
            gaps[name] = missing
    return gaps


def _links_all_classes(codes: np.ndarray, origin: np.ndarray) -> bool:
    """Whether matching the classes inside each source makes all of them alike."""
    sources = [set(codes[origin == number].tolist()) - {MISSING} for number in np.unique(origin)]
    linked = max(sources, key=len, default=set())
    for _ in sources:
        linked = linked.union(*(classes for classes in sources if classes & linked))
    return all(classes <= linked for classes in sources)


def _pooled_if_unlinked(rows: _Rows, training: np.ndarray) -> _Rows:
    origin = rows.origin[training]
    unlinked = [name for name in rows.task.sensitive if not _links_all_classes(rows.codes[name][training], origin)]
    if not unlinked:
        return rows
    warn(f"No source sets all classes of {listing(unlinked)} against one another, so the sources are pooled.")
    return replace(rows, origin=np.zeros_like(rows.origin))


def _new_to_the_funnel(held: np.ndarray, is_training_row: np.ndarray) -> np.ndarray:
    """Return the held-out rows that do not also train. A funnel hides its training rows far better than new ones."""
    repeated = (held & is_training_row).sum()
    if repeated <= STRAY_TRAINING_ROWS * held.sum():
        return held
    found = f"{repeated / held.sum():.0%} of the validation rows are also training rows"
    if held.sum() - repeated < _LEAST_ROWS:
        raise DvpfError(f"{found}, which would flatter the funnel. Give other rows as --validation, or leave it out.")
    warn(f"{found}, so they are left out of the validation.")
    return held & ~is_training_row


def _validation(rows: _Rows, held: np.ndarray, source: BatchSource, config: FitConfig, seed: int) -> Validation | None:
    if held.sum() < _LEAST_ROWS:
        return None
    most = min(config.check.most_validation_rows, _MOST_VALIDATION_BYTES // int(np.prod(rows.joined.shape)))
    chosen = np.flatnonzero(held)[subsample(int(held.sum()), most, seed, rows.origin[held])]
    numbers = {name: read_numbers(rows.tables, name) for name in rows.task.sensitive}
    return Validation(
        x=rows.joined.take(chosen),
        codes={name: values[chosen] for name, values in source.codes.items()},
        source=rows.origin[chosen],
        identities=None if rows.identities is None else rows.identities[chosen],
        task=rows.task,
        training_rows=source.sample(most),
        hidden_people=rows.hidden_people,
        numbers={name: replace(one, values=one.values[chosen]) for name, one in numbers.items() if one},
        settings=config.attackers,
    )


def _with_further_rows(data: TrainingData, fingerprints: np.ndarray, people: np.ndarray) -> TrainingData:
    """Note rows that shape the fit but are no source. A resumed run needs the same, and an audit must know them."""
    digest = hashlib.sha256(data.digest.encode() + fingerprints.tobytes() + people.tobytes())
    return replace(data, digest=digest.hexdigest()[:16], fingerprints=np.union1d(data.fingerprints, fingerprints))


def _with_given_pairs(data: TrainingData, pairs: RealPairs) -> TrainingData:
    """Add the --verification rows, which choose the width."""
    fingerprints = row_fingerprints(pairs.x)
    repeated = np.isin(fingerprints, data.fingerprints).mean()
    if repeated > STRAY_TRAINING_ROWS:
        warn(f"{repeated:.0%} of the --verification rows are also in the training data, so their TMR may mislead.")
    return _with_further_rows(data, fingerprints, pairs.people).verified_by(TmrEvaluator.measured(pairs))


def _with_enrolled(data: TrainingData, tables: Sequence[Table], identity: str | None, least_pairs: int) -> TrainingData:
    """Add the --enrolled rows. They are no source, since cells of their own would tell their classes."""
    public = Sample.of(data.table, data.source.rows, data.people)
    enrolled = read_enrolment(tables, data.table, public, identity)
    if (repeated := np.isin(enrolled.fingerprints, data.fingerprints).mean()) > STRAY_TRAINING_ROWS:
        raise DvpfError(
            f"{repeated:.0%} of the --enrolled rows are also training rows, whose cells would show in the weights. "
            "Give them as --enrolled alone, and other people's rows as --data."
        )
    data = replace(_with_further_rows(data, enrolled.fingerprints, enrolled.people), enrolled=enrolled)
    pairs = NewPhotoPairs.of(enrolled)
    return data.verified_by(TmrEvaluator.measured(pairs)) if pairs.count >= least_pairs else data


def _split(
    rows: _Rows, sources: Sources, request: Request, config: FitConfig, spool: Callable[[], Path]
) -> TrainingData:
    used = _within_cap(rows, config) & (rows.lengths > 0)
    held = used & (rows.origin >= len(rows.tables) - len(sources.validation))
    is_judged = config.select == "attackers" or request.is_search or sources.verification or rows.hidden_people
    if is_judged and not sources.validation:
        held = _hold_out(rows, used, sources, request, config)
    training = np.flatnonzero(used & ~held)
    gaps = _gaps(rows, training, sources)
    rows = _pooled_if_unlinked(rows, training)
    if len(training) < _LEAST_ROWS:
        raise DvpfError(
            f"{rows.joined.name} has too few rows: {len(training)} to train on. Give at least {_LEAST_ROWS}, ideally "
            "thousands."
        )
    codes = dict(rows.codes)
    if rows.hidden_people is not None and rows.identities is not None:
        codes[rows.hidden_people] = rows.identities  # for the validation's linkers to learn from
    digest = hashlib.sha256(
        b"".join(part.tobytes() for part in (rows.fingerprints, held, rows.origin, *codes.values()))
    )
    if sources.validation:
        held = _new_to_the_funnel(held, np.isin(rows.fingerprints, rows.fingerprints[training]))
    source = BatchSource(rows.joined, training, codes, rows.origin, spool, request.seed)
    return TrainingData(
        table=rows.joined,
        task=rows.task,
        source=source,
        validation=_validation(rows, held, source, config, request.seed),
        fingerprints=np.unique(rows.fingerprints[used]),
        digest=digest.hexdigest()[:16],
        lengths=length_range(rows.lengths),
        people=rows.people,
        noise_floor=config.sizes.noise_floor,
        device=statistics_device(),
        gaps=gaps,
    )


def gather(
    sources: Sources, request: Request, config: FitConfig, image_size: tuple[int, int] | None, spool: Callable[[], Path]
) -> TrainingData:
    """Return everything that a run learns from and is judged on."""
    data = _split(_read_rows(sources, request, config, image_size), sources, request, config, spool)
    least_pairs = config.attackers.least_genuine_pairs
    if sources.enrolled:
        data = _with_enrolled(data, sources.enrolled, request.identity, least_pairs)
    if sources.verification:
        data = _with_given_pairs(data, read_real_pairs(sources.verification, data.table, request.identity, least_pairs))
    if request.min_tmr is not None and (data.validation is None or data.validation.real_pairs is None):
        raise DvpfError(
            f"--min-tmr needs {least_pairs} pairs of rows of one person to measure a TMR on. "
            "Give rows with identities as --verification."
        )
    return data
