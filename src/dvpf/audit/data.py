"""The rows of an audit, split soundly, and what is known about them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dvpf.attacks.limits import joint_labels
from dvpf.attacks.linkage import linkable_rows
from dvpf.audit.label_columns import FIRST_ROWS, candidates, is_row_id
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
from dvpf.data.numbers import RANGES, read_in_ranges, read_numbers
from dvpf.data.screening import not_failed, refused_rows
from dvpf.data.splits import groups_of, hold_out, subsample
from dvpf.data.table import Table, check_alike, concatenate
from dvpf.errors import DvpfError, listing
from dvpf.statistics.matching import verification_rows

MOST_ROWS = 150_000
_MOST_BYTES = 2**30
_MOST_SCORES = 2**25  # of one attacker: test rows times classes
_TEST_SHARE = 1 / 3
_LEAST_ROWS = 10
_MOST_OTHER_ATTRIBUTES = 5
_MOST_OTHER_CLASSES = 20
MOST_SUBGROUPS = 12
_LEAST_BLANKS_FOR_A_SUBGROUP = 30
BLANK = "(blank)"
_MOST_VALUES_OF_A_LABEL = 120  # among the first rows; enough for ages in years
_MOST_SECOND_ROWS = 12_000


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

    def load(self) -> dict[str, np.ndarray]:
        return {name: part.table.take(part.rows) for name, part in self.parts.items()}

    def subgroups(self, part: str, with_utility: bool = False) -> dict[str, Labels]:
        """The columns by which rows can be broken down."""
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
    """The label under which a number's exact values are attacked, beside its ranges."""
    return f"{name} (exact values)"


def _other_attributes(table: Table, named: Sequence[str]) -> tuple[dict[str, Labels], dict[str, str]]:
    """The further label columns to attack, and why each of the rest is skipped."""
    found: dict[str, Labels] = {}
    skipped = {}
    for name in candidates(table, named):
        if len(table.columns[name][:FIRST_ROWS].unique()) > _MOST_VALUES_OF_A_LABEL:
            if not is_row_id(table, name):
                skipped[name] = "it has too many different values"
            continue
        labels = read_in_ranges([table], name) or read_classes([table], name)
        if len(labels.classes) > min(_MOST_OTHER_CLASSES, len(table) / 10):
            skipped[name] = "it has too many classes"
        elif len(labels.classes) == 1 and MISSING in labels.codes:
            skipped[name] = "its blank cells may stand for a second class"
        elif len(labels.classes) > 1 and len(found) == _MOST_OTHER_ATTRIBUTES:
            skipped[name] = f"only {_MOST_OTHER_ATTRIBUTES} other columns are attacked"
        elif len(labels.classes) > 1:
            found[name] = labels
    return found, skipped


def _with_blanks_as_a_class(labels: Labels) -> Labels:
    is_blank = labels.codes == MISSING
    if is_blank.sum() < _LEAST_BLANKS_FOR_A_SUBGROUP:
        return labels
    return Labels([*labels.classes, BLANK], np.where(is_blank, len(labels.classes), labels.codes))


def _read_named(tables: Sequence[Table], named: Sequence[str]) -> tuple[dict[str, Labels], dict[str, np.ndarray]]:
    """Each column's classes, and the values of those that hold numbers. A quantity's classes are its ranges."""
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


def _check_sides(name: str, labels: Labels, is_test: np.ndarray, where: str) -> None:
    for side, codes in (("attack", labels.codes[~is_test]), ("test", labels.codes[is_test])):
        if len(codes) < _LEAST_ROWS:
            raise DvpfError(f"{where} has too few rows: {len(codes)} {side} rows. Give hundreds at least.")
        if len(np.unique(codes)) < 2:
            raise DvpfError(f"{where}: the {side} rows have only one class of {name!r}. Give rows of every class.")
    if len(np.intersect1d(labels.codes[is_test], labels.codes[~is_test])) < 2:
        raise DvpfError(f"{where}: the attack and test rows share no two classes of {name!r}. Spell the classes alike.")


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


def _rare_classes(name: str, labels: Labels, is_test: np.ndarray) -> list[str]:
    counts = [np.bincount(labels.codes[side], minlength=len(labels.classes)) for side in (is_test, ~is_test)]
    rare = [label for label, n in zip(labels.classes, np.minimum(*counts), strict=True) if n < _LEAST_ROWS]
    return (
        [f"{name}: too few attack or test rows of {listing(rare, 5)} to tell whether those classes leak."]
        if rare
        else []
    )


def _outside(table: Table, is_usable: np.ndarray, first: Rows, sensitive: Sequence[str], identity: str | None) -> Rows:
    """The usable rows of another table, with the classes of the first."""
    labels = {}
    for name in filter(table.find, sensitive):
        numbers = read_numbers([table], name) if name in first.numbers else None
        if numbers is not None and len(first.labels[name].classes) <= RANGES:
            classes = first.labels[name].classes
            codes = first.labels[name].codes
            edges = [first.numbers[name][codes == code].max(initial=-np.inf) for code in range(len(classes) - 1)]
            labels[name] = Labels(
                classes,
                np.where(
                    np.isnan(numbers.values), MISSING, np.searchsorted(np.maximum.accumulate(edges), numbers.values)
                ),
            )
        else:
            labels[name] = read_classes([table], name, first.labels[name].classes)
    people = read_identities([table], identity if identity and table.find(identity) else None)
    return Rows(table, np.arange(len(table)), labels, people).of(np.flatnonzero(is_usable))


def _verification_part(given: Rows, identity: str | None, has_protocol: bool) -> Rows | None:
    if given.identities is not None and len(rows := verification_rows(given.identities)):
        return given.of(rows)
    if has_protocol:
        return None
    given.table.column(identity or IDENTITY)
    raise DvpfError(f"{given.table.name} gives no pairs. It needs two people or more, and someone with two rows.")


def _split(
    tables: Sequence[Table], everyone: Rows, strata: np.ndarray | None, seed: int, notes: list[str]
) -> tuple[np.ndarray, str]:
    """Which rows are test rows, and how they were chosen."""
    groups = everyone.groups
    if len(tables) == 1:
        return hold_out(groups, _TEST_SHARE, seed, strata), "by row" if everyone.identities is None else "by identity"
    is_test = everyone.rows >= len(everyone.table) - len(tables[-1])
    if shared := len(np.intersect1d(groups[is_test], groups[~is_test])):
        notes.append(
            f"{shared:,} identities are in both the attack and the test rows, so attackers can recognise people."
        )
    return is_test, "as given"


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
    screen: Callable[[Table], np.ndarray] = not_failed,
) -> AuditData:
    """`tables` is one table to split, or the attack tables followed by the test table.

    `hidden_people` is the identity column, if people are to be linked. It is no part of `sensitive`.

    Rows that `screen` marks false, and rows without a named label, are left out. Either kind would dilute a leak.
    """
    identity = hidden_people or identity
    if hidden_people is not None:
        tables[-1].column(hidden_people)
        if utility is not None and column_key(utility) == column_key(hidden_people):
            raise DvpfError(f"{utility!r} is both --utility and --sensitive. Name another column to keep.")
    named = [*sensitive, *([utility] if utility else [])]
    notes: list[str] = []
    labels, numbers = _read_named(tables, named)
    check_alike([*tables, *(table for table in (verification, second, unlabelled) if table is not None)])
    joined = concatenate(tables, " and ".join(table.name for table in tables))
    others, skipped = _other_attributes(joined, [*named, identity or IDENTITY])
    if skipped and len(others) == _MOST_OTHER_ATTRIBUTES:
        notes.append(f"These columns were not attacked: {listing(skipped)}.")

    def usable(table: Table) -> np.ndarray:
        is_usable = screen(table)
        notes.extend(refused_rows(table, is_usable, "Such rows are left out."))
        return is_usable

    is_usable = np.concatenate([usable(table) for table in tables])
    is_used = is_usable.copy()
    for name in named:
        notes += missing_labels(tables, name, labels[name], "Those rows are left out.")
        is_used &= labels[name].codes != MISSING
    if is_used.sum() < _LEAST_ROWS <= len(joined):
        raise DvpfError(f"{joined.name} has too few rows left: {is_used.sum()}. {' '.join(notes)}")
    joint = joint_labels({name: labels[name] for name in sensitive})
    is_named_elsewhere = (
        identity and verification is not None and verification.find(identity) and not joined.find(identity)
    )
    identities = None if is_named_elsewhere else read_identities(tables, identity)
    # When identity is itself a label, attackers have to know each person, so rows are split and not people.
    is_label = identities is not None and joined.find(identity or IDENTITY) in map(joined.find, named)
    everyone = Rows(joined, np.arange(len(joined)), labels | others | joint, None if is_label else identities, numbers)
    everyone = everyone.of(np.flatnonzero(is_used))
    identities = None if identities is None else identities[is_used]

    is_test, split = _split(tables, everyone, everyone.labels[named[0]].codes if named else None, seed, notes)
    for name in named:
        _check_sides(name, everyone.labels[name], is_test, joined.name)
        notes += _rare_classes(name, everyone.labels[name], is_test)
    row_bytes = int(np.prod(joined.shape)) * (4 if joined.images is None else 1)
    most = min(MOST_ROWS, _MOST_BYTES // row_bytes)
    most_classes = max((len(one.classes) for one in labels.values()), default=1)
    most_test_rows = min(most // 3, _MOST_SCORES // most_classes)
    parts = {}
    for side, mask, room in (("attack", ~is_test, most * 2 // 3), ("test", is_test, most_test_rows)):
        parts[side] = everyone.of(np.flatnonzero(mask)[subsample(int(mask.sum()), room, seed)])
        if len(parts[side].rows) < mask.sum():
            notes.append(f"{len(parts[side].rows):,} of the {mask.sum():,} {side} rows were used.")
    if hidden_people is not None and (
        min(len(part.rows) for part in parts.values()) < _LEAST_ROWS or not len(rows_to_link(parts))
    ):
        raise TooFewToLink(
            f"{joined.name} has too few people to link. The test rows need 50 people or more who are not in the attack "
            "rows, some of them with several rows."
        )
    if unlabelled is not None:
        rows = np.flatnonzero(usable(unlabelled))
        parts["unlabelled"] = Rows(unlabelled, rows[subsample(len(rows), most * 2 // 3, seed)])

    is_verifiable = is_usable if verification is None else usable(verification)
    if protocol is not None:
        parts["protocol"] = _protocol_rows(protocol, verification or joined, is_verifiable)
    if verification is not None:
        if pairs := _verification_part(
            _outside(verification, is_verifiable, everyone, sensitive, identity), identity, protocol is not None
        ):
            parts["verification"] = pairs
    elif (
        not hidden_people
        and identities is not None
        and len(rows := verification_rows(np.where(is_test, identities, MISSING)))
    ):
        parts["verification"] = replace(everyone, identities=identities).of(rows)
    if second is not None and not sensitive:
        raise DvpfError("--second-data is not used for linking. To link its people, give it as --test-data.")
    if second is not None:
        outside = _outside(second, usable(second), everyone, sensitive, identity)
        parts["second"] = outside.of(subsample(len(outside.rows), min(most, _MOST_SECOND_ROWS), seed))
        if not parts["second"].labels:
            second.column(sensitive[0])
    elif verification is not None and "verification" in parts and parts["verification"].labels:
        parts["second"] = parts["verification"]
    return AuditData(
        parts=parts,
        sensitive=sensitive,
        others=list(others),
        joint=list(joint),
        utility=utility,
        split=split,
        protocol=protocol,
        notes=notes,
        hidden_people=hidden_people,
        skipped_columns=skipped,
    )
