"""The rows of an audit, split soundly, and what is known about them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dvpf.attacks.limits import joint_labels
from dvpf.attacks.linkage import linkable_rows
from dvpf.attacks.scoring import people_per_class
from dvpf.audit.label_columns import MOST_OTHER_COLUMNS, other_columns
from dvpf.data.file_names import locate, names_like
from dvpf.data.importers.choice import column_key
from dvpf.data.importers.protocols import Protocol
from dvpf.data.labels import (
    IDENTITY,
    MISSING,
    Labels,
    check_named_alike,
    missing_labels,
    read_attribute,
    read_classes,
    read_identities,
)
from dvpf.data.numbers import RANGES, read_numbers
from dvpf.data.screening import not_failed, refused_rows
from dvpf.data.splits import groups_of, hold_out, subsample
from dvpf.data.table import Table, check_alike, concatenate
from dvpf.errors import DvpfError, listing
from dvpf.statistics.matching import verification_rows

_MOST_ROWS = 150_000
_MOST_BYTES = 2**30
_MOST_SCORES = 2**25  # of one attacker: test rows times classes
_TEST_SHARE = 1 / 3
_LEAST_ROWS = 10
MOST_SUBGROUPS = 12
_LEAST_BLANKS_FOR_A_SUBGROUP = 30
_MOST_SECOND_ROWS = 12_000
Screen = Callable[[Table], np.ndarray]  # marks the rows that can be used


@dataclass(frozen=True)
class Rows:
    table: Table
    rows: np.ndarray
    labels: dict[str, Labels] = field(default_factory=dict)
    identities: np.ndarray | None = None
    numbers: dict[str, np.ndarray] = field(default_factory=dict)  # of the attributes that are numbers

    def of(self, rows: np.ndarray) -> "Rows":
        return Rows(
            self.table,
            self.rows[rows],
            {name: Labels(column.classes, column.codes[rows]) for name, column in self.labels.items()},
            None if self.identities is None else self.identities[rows],
            {name: values[rows] for name, values in self.numbers.items()},
        )

    @property
    def groups(self) -> np.ndarray:
        return groups_of(self.identities, len(self.rows))


@dataclass(frozen=True, kw_only=True)
class AuditData:
    """`parts` holds "attack" and "test", and where they exist "unlabelled", "second", "verification" and "protocol"."""

    parts: dict[str, Rows]
    sensitive: list[str]
    others: list[str]
    joint: list[str]
    utility: str | None
    split: str
    protocol: Protocol | None
    notes: list[str]
    hidden_people: str | None = None  # the identity column, if it is judged by linking
    skipped_columns: dict[str, str] = field(default_factory=dict)  # with the reason
    left_out_of_headline: dict[str, str] = field(default_factory=dict)  # if every label column was to be in it

    @property
    def attack(self) -> Rows:
        return self.parts["attack"]

    @property
    def test(self) -> Rows:
        return self.parts["test"]

    @property
    def knows_identities(self) -> bool:
        return all(rows.identities is not None and MISSING not in rows.identities for rows in (self.attack, self.test))

    def known_people(self, name: str, inside: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Count each class's people among the attack rows, or among those `inside`."""
        labels = self.attack.labels[name]
        return people_per_class(labels.codes[inside], self.attack.groups[inside], len(labels.classes))

    def subgroups(self, part: str, with_utility: bool = False) -> dict[str, Labels]:
        """Return the columns by which a part's rows can be broken down."""
        labels = self.parts[part].labels
        kept = [self.utility] if with_utility and self.utility else []
        present = [name for name in (*self.sensitive, *self.others, *kept) if name in labels]
        small = [name for name in present if len(labels[name].classes) <= MOST_SUBGROUPS]
        return {name: _with_blanks_as_a_class(labels[name]) for name in small}


class TooFewToLink(DvpfError):
    pass


def rows_to_link(parts: dict[str, Rows]) -> np.ndarray:
    return linkable_rows(np.asarray(parts["test"].identities), np.asarray(parts["attack"].identities))


def exact_values_of(name: str) -> str:
    """Name the label under which a number's exact values are attacked, beside its ranges."""
    return f"{name} (exact values)"


def _with_blanks_as_a_class(labels: Labels) -> Labels:
    is_blank = labels.codes == MISSING
    if is_blank.sum() < _LEAST_BLANKS_FOR_A_SUBGROUP:
        return labels
    return Labels([*labels.classes, "(blank)"], np.where(is_blank, len(labels.classes), labels.codes))


def _read_named(tables: Sequence[Table], named: Sequence[str]) -> tuple[dict[str, Labels], dict[str, np.ndarray]]:
    """Return each column's classes, and the values of those that hold numbers. A quantity's classes are its ranges."""
    labels = {}
    values = {}
    for name in named:
        for table in tables:
            table.column(name)
        if (numbers := read_numbers(tables, name)) is not None:
            values[name] = numbers.values
        if numbers is None or numbers.may_be_codes:
            labels[name] = read_attribute(tables, name, may_have_gaps=True)
            check_named_alike(tables[:-1], name, labels[name])  # the test rows have doubts of their own
            continue
        labels[name] = numbers.ranges()
        exact = read_classes(tables, name)
        if numbers.has_exact_classes:
            labels[exact_values_of(name)] = exact  # they might be codes after all, whose order says nothing
    return labels, values


def _check_sides(name: str, labels: Labels, is_test: np.ndarray, where: str) -> Iterator[str]:
    """Raise an error if a label cannot be attacked across this split, and yield a note if some classes are rare."""
    sides = {"attack": labels.codes[~is_test], "test": labels.codes[is_test]}
    for side, codes in sides.items():
        if len(codes) < _LEAST_ROWS:
            raise DvpfError(f"{where} has too few rows: {len(codes)} {side} rows. Give hundreds at least.")
        if len(np.unique(codes)) < 2:
            raise DvpfError(f"{where}: the {side} rows have only one class of {name!r}. Give rows of every class.")
    counts = np.minimum(*(np.bincount(codes, minlength=len(labels.classes)) for codes in sides.values()))
    if np.count_nonzero(counts) < 2:
        raise DvpfError(f"{where}: the attack and test rows share no two classes of {name!r}. Spell the classes alike.")
    if rare := [label for label, count in zip(labels.classes, counts, strict=True) if count < _LEAST_ROWS]:
        yield f"{name}: too few attack or test rows of {listing(rare, 5)} to tell whether those classes leak."


def _protocol_rows(protocol: Protocol, table: Table, is_usable: np.ndarray) -> Rows:
    rows = locate(protocol.files, names_like(table, protocol.files), table.name)
    if (rows < 0).any():
        absent = [file for file, row in zip(protocol.files, rows, strict=True) if row < 0]
        raise DvpfError(
            f"{table.name} lacks {len(absent):,} files of the {protocol.name} list: {listing(absent, 3)}. "
            "Add --verification for each table that holds them."
        )
    for message in refused_rows(table, is_usable | ~np.isin(np.arange(len(table)), rows), "Embed those photos again"):
        raise DvpfError(f"{message}, or take their pairs out of the {protocol.name} list.")
    return Rows(table, rows)


def _outside(table: Table, is_usable: np.ndarray, first: Rows, sensitive: Sequence[str], identity: str | None) -> Rows:
    """Return the usable rows of another table, with the classes of the first."""
    labels = {}
    for name in filter(table.find, sensitive):
        known = first.labels[name]
        numbers = read_numbers([table], name) if name in first.numbers else None
        if numbers is not None and len(known.classes) <= RANGES:
            values = first.numbers[name]
            edges = [values[known.codes == code].max(initial=-np.inf) for code in range(len(known.classes) - 1)]
            ranges = np.searchsorted(np.maximum.accumulate(edges), numbers.values)
            labels[name] = Labels(known.classes, np.where(np.isnan(numbers.values), MISSING, ranges))
        else:
            labels[name] = read_classes([table], name, known.classes)
    people = read_identities([table], identity if identity and table.find(identity) else None)
    return Rows(table, np.arange(len(table)), labels, people).of(np.flatnonzero(is_usable))


def _split(tables: Sequence[Table], everyone: Rows, named: Sequence[str], seed: int, notes: list[str]) -> np.ndarray:
    """Mark the test rows, and check that the named labels can be attacked across that split."""
    groups = everyone.groups
    if len(tables) == 1:
        is_test = hold_out(groups, _TEST_SHARE, seed, everyone.labels[named[0]].codes if named else None)
    else:
        is_test = everyone.rows >= len(everyone.table) - len(tables[-1])
        if shared := len(np.intersect1d(groups[is_test], groups[~is_test])):
            notes.append(
                f"{shared:,} identities are in both the attack and the test rows, so attackers can recognise people."
            )
    for name in named:
        notes += _check_sides(name, everyone.labels[name], is_test, everyone.table.name)
    return is_test


def _most_rows(table: Table) -> int:
    row_bytes = int(np.prod(table.shape)) * (4 if table.images is None else 1)
    return min(_MOST_ROWS, _MOST_BYTES // row_bytes)


def _capped(everyone: Rows, is_test: np.ndarray, classes: int, seed: int, notes: list[str]) -> dict[str, Rows]:
    """Return as many attack and test rows as memory allows, for a label with so many classes."""
    most = _most_rows(everyone.table)
    most_test_rows = min(most // 3, _MOST_SCORES // classes)
    parts = {}
    for side, mask, room in (("attack", ~is_test, most * 2 // 3), ("test", is_test, most_test_rows)):
        parts[side] = everyone.of(np.flatnonzero(mask)[subsample(int(mask.sum()), room, seed)])
        if len(parts[side].rows) < mask.sum():
            notes.append(f"{len(parts[side].rows):,} of the {mask.sum():,} {side} rows were used.")
    return parts


def _check_linkable(parts: dict[str, Rows]) -> None:
    if min(len(part.rows) for part in parts.values()) < _LEAST_ROWS or not len(rows_to_link(parts)):
        raise TooFewToLink(
            f"{parts['test'].table.name} has too few people to link. The test rows need 50 people or more who are not "
            "in the attack rows, some of them with several rows."
        )


def _usable(table: Table, screen: Screen, notes: list[str]) -> np.ndarray:
    is_usable = screen(table)
    notes += refused_rows(table, is_usable, "Such rows are left out.")
    return is_usable


def _verification_parts(given: Rows, identity: str | None, has_protocol: bool) -> dict[str, Rows]:
    if given.identities is not None and len(rows := verification_rows(given.identities)):
        return {"verification": given.of(rows)}
    if has_protocol:
        return {}
    given.table.column(identity or IDENTITY)
    raise DvpfError(f"{given.table.name} gives no pairs. It needs two people or more, and someone with two rows.")


def assemble(
    tables: Sequence[Table],
    sensitive: list[str],
    *,
    utility: str | None = None,
    identity: str | None = None,
    verification: Table | None = None,
    protocol: Protocol | None = None,
    second: Table | None = None,
    unlabelled: Table | None = None,
    hidden_people: str | None = None,
    seed: int = 0,
    screen: Screen = not_failed,
) -> AuditData:
    """Choose an audit's rows. `tables` is one table to split, or the attack tables followed by the test table.

    `hidden_people` is the identity column, if people are to be linked. It is no part of `sensitive`.
    Rows that `screen` marks false, and rows without a named label, are left out. Either kind would dilute a leak.
    """
    identity = hidden_people or identity
    if hidden_people is not None:
        tables[-1].column(hidden_people)
        if utility is not None and column_key(utility) == column_key(hidden_people):
            raise DvpfError(f"{utility!r} is both --utility and --sensitive. Name another column to keep.")
    named = [*sensitive, *([utility] if utility else [])]
    labels, numbers = _read_named(tables, named)
    check_alike([*tables, *(table for table in (verification, second, unlabelled) if table is not None)])
    joined = concatenate(tables, " and ".join(table.name for table in tables))
    others, skipped = other_columns(joined, [*named, identity or IDENTITY])
    notes = []
    if skipped and len(others) == MOST_OTHER_COLUMNS:
        notes.append(f"These columns were not attacked: {listing(skipped)}.")
    is_usable = np.concatenate([_usable(table, screen, notes) for table in tables])
    is_used = is_usable.copy()
    for name in named:
        notes += missing_labels(tables, name, labels[name], "Those rows are left out.")
        is_used &= labels[name].codes != MISSING
    if is_used.sum() < _LEAST_ROWS <= len(joined):
        raise DvpfError(f"{joined.name} has too few rows left: {is_used.sum()}. {' '.join(notes)}")

    joint = joint_labels({name: labels[name] for name in sensitive})
    is_elsewhere = identity and verification is not None and verification.find(identity) and not joined.find(identity)
    identities = None if is_elsewhere else read_identities(tables, identity)
    people = Rows(joined, np.arange(len(joined)), labels | others | joint, identities, numbers)
    people = people.of(np.flatnonzero(is_used))
    # When identity is itself a label, attackers have to know each person, so rows are split and not people.
    is_label = joined.find(identity or IDENTITY) in map(joined.find, named)
    everyone = replace(people, identities=None) if is_label else people
    is_test = _split(tables, everyone, named, seed, notes)
    parts = _capped(everyone, is_test, max((len(one.classes) for one in labels.values()), default=1), seed, notes)
    if hidden_people is not None:
        _check_linkable(parts)

    if unlabelled is not None:
        rows = np.flatnonzero(_usable(unlabelled, screen, notes))
        parts["unlabelled"] = Rows(unlabelled, rows[subsample(len(rows), _most_rows(joined) * 2 // 3, seed)])
    is_verifiable = is_usable if verification is None else _usable(verification, screen, notes)
    if protocol is not None:
        parts["protocol"] = _protocol_rows(protocol, verification or joined, is_verifiable)
    if verification is not None:
        outside = _outside(verification, is_verifiable, everyone, sensitive, identity)
        parts |= _verification_parts(outside, identity, protocol is not None)
    elif not hidden_people and people.identities is not None:
        rows = verification_rows(np.where(is_test, people.identities, MISSING))
        if len(rows):
            parts["verification"] = people.of(rows)
    if second is not None:
        if not sensitive:
            raise DvpfError("--second-data is not used for linking. To link its people, give it as --test-data.")
        outside = _outside(second, _usable(second, screen, notes), everyone, sensitive, identity)
        parts["second"] = outside.of(subsample(len(outside.rows), min(_most_rows(joined), _MOST_SECOND_ROWS), seed))
        if not outside.labels:
            second.column(sensitive[0])
    elif verification is not None and "verification" in parts and parts["verification"].labels:
        parts["second"] = parts["verification"]
    split = "by row" if everyone.identities is None else "by identity"
    return AuditData(
        parts=parts,
        sensitive=sensitive,
        others=list(others),
        joint=list(joint),
        utility=utility,
        split=split if len(tables) == 1 else "as given",
        protocol=protocol,
        notes=notes,
        hidden_people=hidden_people,
        skipped_columns=skipped,
    )
