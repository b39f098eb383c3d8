"""The rows of an audit, split soundly, and what is known about them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from dvpf.audit.verification import verification_rows
from dvpf.data.formats.protocols import Protocol
from dvpf.data.joins import file_names, locate
from dvpf.data.labels import IDENTITY, MISSING, Labels, read_attribute, read_classes, read_identities
from dvpf.data.splits import groups_of, hold_out, subsample
from dvpf.data.table import Table, check_alike, concatenate
from dvpf.errors import DvpfError, listing

MOST_ROWS = 150_000
_MOST_BYTES = 2**30
_TEST_SHARE = 1 / 3
_LEAST_ROWS = 10
_MOST_OTHER_ATTRIBUTES = 5
_MOST_OTHER_CLASSES = 20


@dataclass(frozen=True)
class Rows:
    table: Table
    rows: np.ndarray
    labels: dict[str, Labels]
    identities: np.ndarray | None

    @classmethod
    def of(cls, table: Table, rows: np.ndarray, labels: dict[str, Labels], identities: np.ndarray | None) -> "Rows":
        picked = {name: Labels(column.classes, column.codes[rows]) for name, column in labels.items()}
        return cls(table, rows, picked, None if identities is None else identities[rows])

    @property
    def groups(self) -> np.ndarray:
        return groups_of(self.identities, len(self.rows))


@dataclass(frozen=True)
class AuditData:
    """`parts` holds "attack" and "test", and where they exist "second", "verification" and "protocol"."""

    parts: dict[str, Rows]
    sensitive: list[str]
    others: list[str]
    utility: str | None
    split: str
    protocol: Protocol | None = None
    notes: list[str] = field(default_factory=list)

    def load(self) -> dict[str, np.ndarray]:
        return {name: part.table.take(part.rows) for name, part in self.parts.items()}


def _other_attributes(table: Table, named: Sequence[str]) -> dict[str, Labels]:
    taken, found = {table.find(name) for name in named}, {}
    for name, column in table.columns.items():
        if name not in taken and not pa.types.is_nested(column.type) and not pa.types.is_binary(column.type):
            if len(column[:1000].unique()) > 3 * _MOST_OTHER_CLASSES:
                continue
            labels = read_classes([table], name)
            if 1 < len(labels.classes) <= min(_MOST_OTHER_CLASSES, len(table) / 10) and (labels.codes != MISSING).all():
                found[name] = labels
    return found


def _check_sides(name: str, labels: Labels, is_test: np.ndarray, where: str) -> None:
    for side, codes in (("attack", labels.codes[~is_test]), ("test", labels.codes[is_test])):
        if len(codes) < _LEAST_ROWS:
            raise DvpfError(f"{where} has too few rows: {len(codes)} {side} rows. Give hundreds at least.")
        if len(np.unique(codes)) < 2:
            raise DvpfError(f"{where}: the {side} rows have only one class of {name!r}. Give rows of every class.")
    if len(np.intersect1d(labels.codes[is_test], labels.codes[~is_test])) < 2:
        raise DvpfError(f"{where}: the attack and test rows share no two classes of {name!r}. Spell the classes alike.")


def _protocol_rows(protocol: Protocol, table: Table) -> Rows:
    rows = locate(protocol.files, file_names(table, required=True) or [], table.name)
    if (rows < 0).any():
        absent = [file for file, row in zip(protocol.files, rows, strict=True) if row < 0]
        raise DvpfError(
            f"{table.name} lacks {len(absent):,} files of the {protocol.name} list: {listing(absent, 3)}. "
            "Add --verification for each table that holds them."
        )
    return Rows(table, rows, {}, None)


def assemble(
    tables: Sequence[Table],
    sensitive: list[str],
    *,
    utility: str | None = None,
    identity: str | None = None,
    verification: Table | None = None,
    protocol: Protocol | None = None,
    second: Table | None = None,
    seed: int = 0,
) -> AuditData:
    """`tables` is one table to split, or the attack and the test rows."""
    named, notes = [*sensitive, *([utility] if utility else [])], []
    for table in tables:
        for name in named:
            table.column(name)
    check_alike([*tables, *(table for table in (verification, second) if table is not None)])
    joined = concatenate(tables, " and ".join(table.name for table in tables))
    labels = {name: read_attribute(tables, name) for name in named}
    others = _other_attributes(joined, [*named, identity or IDENTITY])
    if len(others) > _MOST_OTHER_ATTRIBUTES:
        notes.append(f"These columns were not attacked: {listing(list(others)[_MOST_OTHER_ATTRIBUTES:])}.")
        others = dict(list(others.items())[:_MOST_OTHER_ATTRIBUTES])
    named_elsewhere = (
        identity is not None and verification is not None and verification.find(identity) and not joined.find(identity)
    )
    identities = None if named_elsewhere else read_identities(tables, identity)
    is_label = identities is not None and joined.find(identity or IDENTITY) in map(joined.find, named)
    people = None if is_label else identities
    groups = groups_of(people, len(joined))

    if len(tables) == 2:
        is_test, split = np.arange(len(joined)) >= len(tables[0]), "as given"
        if shared := len(np.intersect1d(groups[is_test], groups[~is_test])):
            notes.append(
                f"{shared:,} identities are in both the attack and the test rows, so attackers can recognise people."
            )
    else:
        is_test = hold_out(groups, _TEST_SHARE, seed, labels[sensitive[0]].codes)
        split = "by row" if people is None else "by identity"
    for name in named:
        _check_sides(name, labels[name], is_test, joined.name)
        counts = [
            np.bincount(labels[name].codes[side], minlength=len(labels[name].classes)) for side in (is_test, ~is_test)
        ]
        if rare := [
            label for label, n in zip(labels[name].classes, np.minimum(*counts), strict=True) if n < _LEAST_ROWS
        ]:
            notes.append(
                f"{name}: too few attack or test rows of {listing(rare, 5)} to tell whether those classes leak."
            )

    row_bytes = int(np.prod(joined.shape)) * (4 if joined.images is None else 1)
    most, parts = min(MOST_ROWS, _MOST_BYTES // row_bytes), {}
    for side, mask, room in (("attack", ~is_test, most * 2 // 3), ("test", is_test, most // 3)):
        rows = np.flatnonzero(mask)[subsample(int(mask.sum()), room, seed)]
        if len(rows) < mask.sum():
            notes.append(f"{len(rows):,} of the {mask.sum():,} {side} rows were used.")
        parts[side] = Rows.of(joined, rows, labels | others, people)

    def outside(table: Table) -> tuple[dict[str, Labels], np.ndarray | None]:
        known = {name: read_classes([table], name, labels[name].classes) for name in sensitive if table.find(name)}
        return known, read_identities([table], identity if identity and table.find(identity) else None)

    if protocol is not None:
        parts["protocol"] = _protocol_rows(protocol, verification or joined)
    if verification is not None:
        their_labels, their_people = outside(verification)
        rows = np.arange(0) if their_people is None else verification_rows(their_people)
        if len(rows):
            parts["verification"] = Rows.of(verification, rows, their_labels, their_people)
        elif protocol is None:
            verification.column(identity or IDENTITY)
            raise DvpfError(
                f"{verification.name} gives no pairs. It needs two people or more, and someone with two rows."
            )
    elif identities is not None and len(rows := verification_rows(np.where(is_test, identities, MISSING))):
        parts["verification"] = Rows.of(joined, rows, labels | others, identities)
    if second is not None:
        their_labels, their_people = outside(second)
        if not their_labels:
            second.column(sensitive[0])
        parts["second"] = Rows.of(second, subsample(len(second), min(most, 12_000), seed), their_labels, their_people)
    elif verification is not None and "verification" in parts and parts["verification"].labels:
        parts["second"] = replace(parts["verification"])
    return AuditData(parts, sensitive, list(others), utility, split, protocol, notes)
