"""Hashes that tell later which data an audit was given, and which rows it used."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from dvpf.data.importers.images import content_of
from dvpf.data.importers.protocols import Protocol
from dvpf.data.labels import MISSING, Labels, class_key
from dvpf.data.table import Table


def _sha256(pieces: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def file_hash(path: Path) -> str:
    """As `sha256sum` prints it."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _contents(table: Table) -> Iterator[bytes]:
    if table.images is not None:
        yield from (hashlib.sha256(content_of(image)).digest() for image in table.images())
    elif table.vectors is not None:
        yield from (chunk.tobytes() for chunk in table.chunks())
    for name in sorted(table.columns):
        yield json.dumps([name, table.columns[name].to_pylist()], default=str).encode()


def contents_hash(table: Table) -> str:
    return _sha256(_contents(table))


def protocol_hash(protocol: Protocol) -> str:
    arrays = [protocol.first, protocol.second, protocol.same]
    if protocol.fold is not None:
        arrays.append(protocol.fold)
    if protocol.templates is not None:
        arrays += vars(protocol.templates).values()
    return _sha256([json.dumps(protocol.files).encode(), *(array.astype("<f8").tobytes() for array in arrays)])


def rows_hash(fingerprints: np.ndarray) -> str:
    """Of the rows' own fingerprints, in any order."""
    return _sha256([np.sort(fingerprints).tobytes()])[:16]


def classes_hash(fingerprints: np.ndarray, labels: Labels) -> str:
    """Of which row has which class, in any order."""
    names = np.array([*map(class_key, labels.classes), ""])[np.where(labels.codes == MISSING, -1, labels.codes)]
    order = np.lexsort((names, fingerprints))
    return _sha256([fingerprints[order].tobytes(), json.dumps(names[order].tolist()).encode()])[:16]


def people_hash(fingerprints: np.ndarray, people: np.ndarray) -> str:
    """Of which rows share a person, in any order and however the people are numbered."""
    first_row_of = np.full(people.max() + 1, np.iinfo(np.uint64).max, "<u8")
    np.minimum.at(first_row_of, people, fingerprints)
    pairs = np.stack([fingerprints, first_row_of[people]], 1)
    return _sha256([pairs[np.lexsort(pairs.T)].tobytes()])[:16]
