"""The rows of an audit, split soundly, and what is known about them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dvpf.attacks.limits import joint_labels
from dvpf.attacks.linkage import linkable_rows
from dvpf.attacks.scoring import people_per_class
from dvpf.audit.enrolled_split import are_all_enrolled, by_group, enrolled_pairs
from dvpf.audit.enrolment import Role, roles_of
from dvpf.audit.label_columns import MOST_OTHER_COLUMNS, other_columns
from dvpf.audit.measurements import FURTHER_ROWS, Group, Guesser
from dvpf.audit.rows import LEAST_ROWS, Rows
from dvpf.data.importers.protocols import Protocol
from dvpf.data.labels import (
    IDENTITY,
    MISSING,
    RANGES,
    Labels,
    check_named_alike,
    missing_labels,
    read_attribute,
    read_classes,
    read_identities,
    read_numbers,
)
from dvpf.data.names import column_key, locate
from dvpf.data.screening import not_failed, refused_rows
from dvpf.data.splits import hold_out, subsample
from dvpf.data.table import Table, check_alike, concatenate
from dvpf.errors import DvpfError, listing
from dvpf.statistics.matching import verification_rows

_MOST_ROWS = 150_000
_MOST_BYTES = 2**30
_MOST_SCORES = 2**25  # of one attacker: test rows times classes
_TEST_SHARE = 1 / 3
MOST_SUBGROUPS = 12
_LEAST_BLANKS_FOR_A_SUBGROUP = 30
_MOST_SECOND_ROWS = 12_000


@dataclass(frozen=True)
class AuditData:
    """`parts` holds "attack" and "test", and where they exist "unlabelled", "second", "verification" and "protocol".

    It may also hold "reference", and for a funnel that was fitted on a gallery "enrolled" and "enrolled_pairs".
    """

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
    model_labelled: dict[str, Guesser] = field(default_factory=dict)
    only_read: Sequence[Table] = ()  # inputs of which no part need hold a row
    enrolled_rows: int = 0  # how many of a gallery the funnel was fitted on

    @property
    def group(self) -> Group:
        return "enrolled" if (self.test.roles == Role.FITTED).all() else "later"

    def of_enrolled(self) -> "tuple[AuditData, dict[str, str]]":
        """Return the data with the enrolled rows as its test rows, and the name here of each of its parts."""
        names = {part: part for part in ("attack", *FURTHER_ROWS) if part in self.parts} | {"test": "enrolled"}
        parts = {part: self.parts[name] for part, name in names.items()}
        return replace(self, parts=parts, protocol=None, hidden_people=None), names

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
        if len(codes) < LEAST_ROWS:
            raise DvpfError(f"{where} has too few rows: {len(codes)} {side} rows. Give hundreds at least.")
        if len(np.unique(codes)) < 2:
            raise DvpfError(f"{where}: the {side} rows have only one class of {name!r}. Give rows of every class.")
    counts = np.minimum(*(np.bincount(codes, minlength=len(labels.classes)) for codes in sides.values()))
    if np.count_nonzero(counts) < 2:
        raise DvpfError(f"{where}: the attack and test rows share no two classes of {name!r}. Spell the classes alike.")
    if rare := [label for label, count in zip(labels.classes, counts, strict=True) if count < LEAST_ROWS]:
        yield f"{name}: too few attack or test rows of {listing(rare, 5)} to tell whether those classes leak."


def _protocol_rows(protocol: Protocol, table: Table, is_usable: np.ndarray) -> Rows:
    rows = locate(protocol.files, table.names_like(protocol.files), table.name)
    if (rows < 0).any():
        absent = [file for file, row in zip(protocol.files, rows, strict=True) if row < 0]
        raise DvpfError(
            f"{table.name} lacks {len(absent):,} files of the {protocol.name} list: {listing(absent, 3)}. "
            "Add --verification for each table that holds them."
        )
    for message in refused_rows(table, is_usable | ~np.isin(np.arange(len(table)), rows), "Embed those photos again"):
        raise DvpfError(f"{message}, or take their pairs out of the {protocol.name} list.")
    return Rows(table, rows)


def _most_rows(table: Table) -> int:
    return min(_MOST_ROWS, _MOST_BYTES // table.row_bytes)


@dataclass(frozen=True)
class _Steps:
    """The steps of `assemble`. Each leaves a note on whatever it drops."""

    sensitive: list[str]
    identity: str | None
    seed: int
    screen: Callable[[Table], np.ndarray]
    notes: list[str] = field(default_factory=list)

    def usable(self, table: Table) -> np.ndarray:
        is_usable = self.screen(table)
        self.notes.extend(refused_rows(table, is_usable, "Such rows are left out."))
        return is_usable

    def labelled(self, tables: Sequence[Table], rows: Rows, is_usable: np.ndarray, named: Sequence[str]) -> Rows:
        """Keep the usable rows that have all the named labels."""
        is_used = is_usable.copy()
        for name in named:
            self.notes.extend(missing_labels(tables, name, rows.labels[name], "Those rows are left out."))
            is_used &= rows.labels[name].codes != MISSING
        if is_used.sum() < LEAST_ROWS <= len(is_used):
            raise DvpfError(f"{rows.table.name} has too few rows left: {is_used.sum()}. {' '.join(self.notes)}")
        return rows.of(np.flatnonzero(is_used))

    def split(self, tables: Sequence[Table], everyone: Rows, named: Sequence[str]) -> tuple[np.ndarray, str]:
        """Mark the test rows, and say how they were chosen."""
        groups = everyone.groups
        is_fitted = everyone.roles == Role.FITTED
        if is_fitted.any() and not is_fitted.all():
            return is_fitted, "by enrolment"
        is_test = everyone.rows >= len(everyone.table) - len(tables[-1])
        if len(tables) == 1 or is_fitted.any() or (is_test.all() and Role.FITTED in roles_of(everyone.table)):
            is_test = hold_out(groups, _TEST_SHARE, self.seed, everyone.labels[named[0]].codes if named else None)
            return is_test, "by row" if everyone.identities is None else "by identity"
        if shared := len(np.intersect1d(groups[is_test], groups[~is_test])):
            self.notes.append(
                f"{shared:,} identities are in both the attack and the test rows, so attackers can recognise people."
            )
        return is_test, "as given"

    def capped(self, everyone: Rows, is_test: np.ndarray, classes: int) -> dict[str, Rows]:
        """Return as many attack and test rows as memory allows, for a label with so many classes."""
        most = _most_rows(everyone.table)
        most_test_rows = min(most // 3, _MOST_SCORES // classes)
        parts = {}
        for side, mask, room in (("attack", ~is_test, most * 2 // 3), ("test", is_test, most_test_rows)):
            parts[side] = everyone.of(np.flatnonzero(mask)[subsample(int(mask.sum()), room, self.seed)])
            if len(parts[side].rows) < mask.sum():
                self.notes.append(f"{len(parts[side].rows):,} of the {mask.sum():,} {side} rows were used.")
        return parts

    def outside(self, table: Table, is_usable: np.ndarray, first: Rows) -> Rows:
        """Return the usable rows of another table, with the classes of the first."""
        labels = {}
        for name in filter(table.find, self.sensitive):
            known = first.labels[name]
            numbers = read_numbers([table], name) if name in first.numbers else None
            if numbers is not None and len(known.classes) <= RANGES:
                values = first.numbers[name]
                edges = [values[known.codes == code].max(initial=-np.inf) for code in range(len(known.classes) - 1)]
                ranges = np.searchsorted(np.maximum.accumulate(edges), numbers.values)
                labels[name] = Labels(known.classes, np.where(np.isnan(numbers.values), MISSING, ranges))
            else:
                labels[name] = read_classes([table], name, known.classes)
        people = read_identities([table], self.identity if self.identity and table.find(self.identity) else None)
        return Rows(table, np.arange(len(table)), labels, people).of(np.flatnonzero(is_usable))

    def verification(self, table: Table, protocol: Protocol | None, first: Rows) -> dict[str, Rows]:
        is_usable = self.usable(table)
        parts = {} if protocol is None else {"protocol": _protocol_rows(protocol, table, is_usable)}
        roles = roles_of(table)
        given = self.outside(table, is_usable & (roles == Role.LATER), first)
        if given.identities is not None and len(given.rows) and len(rows := verification_rows(given.identities)):
            parts["verification"] = given.of(rows)
        if not parts and (roles == Role.LATER).all():
            table.column(self.identity or IDENTITY)
            raise DvpfError(f"{table.name} gives no pairs. It needs two people or more, and someone with two rows.")
        return parts

    def second(self, table: Table, first: Rows) -> Rows:
        if not self.sensitive:
            raise DvpfError("--second-data is not used for linking. To link its people, give it as --test-data.")
        given = self.outside(table, self.usable(table), first)
        if not given.labels:
            table.column(self.sensitive[0])
        return given.of(subsample(len(given.rows), min(_most_rows(first.table), _MOST_SECOND_ROWS), self.seed))


def _check_linkable(parts: dict[str, Rows]) -> None:
    if min(len(part.rows) for part in parts.values()) < LEAST_ROWS or not len(rows_to_link(parts)):
        raise TooFewToLink(
            f"{parts['test'].table.name} has too few people to link. The test rows need 50 people or more who are not "
            "in the attack rows, some of them with several rows."
        )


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
    reference: Table | None = None,
    enrolled: Table | None = None,
    hidden_people: str | None = None,
    seed: int = 0,
    screen: Callable[[Table], np.ndarray] = not_failed,
) -> AuditData:
    """Choose an audit's rows. `tables` is one table to split, or the attack tables followed by the test table.

    `hidden_people` is the identity column, if people are to be linked. It is no part of `sensitive`.
    Rows that `screen` marks false, and rows without a named label, are left out. Either kind would dilute a leak.
    The `reference` has labelled rows for attackers. It stands in for the attack rows if all others are `enrolled`.
    """
    identity = hidden_people or identity
    if hidden_people is not None:
        tables[-1].column(hidden_people)
        if utility is not None and column_key(utility) == column_key(hidden_people):
            raise DvpfError(f"{utility!r} is both --utility and --sensitive. Name another column to keep.")
    steps = _Steps(sensitive, identity, seed, screen)
    named = [*sensitive, *([utility] if utility else [])]
    to_split = tables
    tables = [*([enrolled] if enrolled else []), *tables]
    if reference is not None and are_all_enrolled(tables):
        tables, reference = [reference, *tables], None
    labels, numbers = _read_named(tables, named)
    check_alike([*tables, *(table for table in (verification, second, unlabelled, reference) if table is not None)])
    joined = concatenate(tables, " and ".join(table.name for table in tables))
    others, skipped = other_columns(joined, [*named, identity or IDENTITY])
    if skipped and len(others) == MOST_OTHER_COLUMNS:
        steps.notes.append(f"These columns were not attacked: {listing(skipped)}.")
    is_usable = np.concatenate([steps.usable(table) for table in tables])
    joint = joint_labels({name: labels[name] for name in sensitive})
    is_elsewhere = identity and verification is not None and verification.find(identity) and not joined.find(identity)
    identities = None if is_elsewhere else read_identities(tables, identity)
    people = Rows(joined, np.arange(len(joined)), labels | others | joint, identities, numbers)
    people, fitted = by_group(steps.labelled(tables, people, is_usable, named), tables[-1], steps.notes)

    # When identity is itself a label, attackers have to know each person, so rows are split and not people.
    is_label = joined.find(identity or IDENTITY) in map(joined.find, named)
    everyone = replace(people, identities=None) if is_label else people
    is_test, split = steps.split(to_split, everyone, named)
    if (rows_of_a_side := min(is_test.sum(), (~is_test).sum())) < LEAST_ROWS and not named and not hidden_people:
        raise DvpfError(f"{joined.name} has too few rows: {rows_of_a_side} on one side. Give hundreds at least.")
    for name in named:
        steps.notes.extend(_check_sides(name, everyone.labels[name], is_test, joined.name))
    parts = steps.capped(everyone, is_test, max((len(one.classes) for one in labels.values()), default=1))
    if hidden_people is not None:
        _check_linkable(parts)
    if fitted is not None and sensitive:
        parts["enrolled"] = fitted.of(subsample(len(fitted.rows), _most_rows(joined) // 3, seed))
    paired = joined if verification is None else concatenate([joined, verification], joined.name)
    parts |= enrolled_pairs(paired, screen, seed)

    if reference is not None:
        given = steps.outside(reference, steps.usable(reference), everyone)
        parts["reference"] = given.of(subsample(len(given.rows), _most_rows(joined) * 2 // 3, seed))
    if unlabelled is not None:
        rows = np.flatnonzero(steps.usable(unlabelled))
        parts["unlabelled"] = Rows(unlabelled, rows[subsample(len(rows), _most_rows(joined) * 2 // 3, seed)])
    if verification is not None:
        parts |= steps.verification(verification, protocol, everyone)
    elif protocol is not None:
        parts["protocol"] = _protocol_rows(protocol, joined, is_usable)
    if verification is None and not hidden_people and people.identities is not None:
        is_paired = (is_test | (not named) | (split == "by enrolment")) & (people.roles == Role.LATER)
        rows = verification_rows(np.where(is_paired, people.identities, MISSING))
        if len(rows):
            parts["verification"] = people.of(rows)
    if second is not None:
        parts["second"] = steps.second(second, everyone)
    elif verification is not None and "verification" in parts and parts["verification"].labels:
        parts["second"] = parts["verification"]
    return AuditData(
        parts, sensitive, [*others], [*joint], utility, split, protocol, steps.notes, hidden_people, skipped
    )
