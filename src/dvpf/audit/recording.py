"""Make an audit's record: short names for its inputs, and hashes that tell later which data and rows it used."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from dvpf.audit.data import AuditData
from dvpf.audit.gate import Policy
from dvpf.audit.measurements import FURTHER_ROWS, Findings
from dvpf.audit.rows import Rows
from dvpf.audit.section import FigureSource
from dvpf.audit.sections import SECTIONS
from dvpf.audit.stored import Holds, Input, Part, Record
from dvpf.audit.vectors import AuditedVectors
from dvpf.data.importers.images import content_of
from dvpf.data.importers.protocols import Protocol
from dvpf.data.labels import MISSING, Labels, class_key
from dvpf.data.table import Source, Table
from dvpf_gallery import __version__
from dvpf_gallery.fitted import row_fingerprints


def _sha256(pieces: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def _contents(table: Table) -> Iterator[bytes]:
    if table.images is not None:
        yield from (hashlib.sha256(content_of(image)).digest() for image in table.images())
    elif table.vectors is not None:
        yield from (chunk.tobytes() for chunk in table.chunks())
    for name in sorted(table.columns):
        yield json.dumps([name, table.columns[name].to_pylist()], default=str).encode()


def _pair_lists(protocol: Protocol) -> Iterator[bytes]:
    yield json.dumps(protocol.files).encode()
    templates = () if protocol.templates is None else vars(protocol.templates).values()
    for array in (protocol.first, protocol.second, protocol.same, protocol.fold, *templates):
        if array is not None:
            yield array.astype("<f8").tobytes()


def _classes_hash(fingerprints: np.ndarray, labels: Labels) -> str:
    """Hash which row has which class, in any order."""
    names = np.array([*map(class_key, labels.classes), ""])[np.where(labels.codes == MISSING, -1, labels.codes)]
    order = np.lexsort((names, fingerprints))
    return _sha256([fingerprints[order].tobytes(), json.dumps(names[order].tolist()).encode()])[:16]


def _people_hash(fingerprints: np.ndarray, people: np.ndarray) -> str:
    """Hash which rows share a person, in any order and however the people are numbered."""
    first_row_of = np.full(people.max() + 1, np.iinfo(np.uint64).max, "<u8")
    np.minimum.at(first_row_of, people, fingerprints)
    pairs = np.stack([fingerprints, first_row_of[people]], 1)
    return _sha256([pairs[np.lexsort(pairs.T)].tobytes()])[:16]


def _path_of(table: Table) -> Path | None:
    path = Path(table.name).expanduser()
    return path.absolute() if path.exists() else None


def _key(table: Table) -> object:
    """Identify an input, so that a file that was read twice counts once."""
    path = _path_of(table)
    return path.resolve() if path else id(table)


def _short_names(tables: Sequence[Table]) -> list[str]:
    """Name each table after its file. Files of one name also get their folder's, and then a number."""
    paths = [_path_of(table) for table in tables]
    file_names = [path.name for path in paths if path]
    names = []
    for table, path in zip(tables, paths, strict=True):
        if path is None:
            names.append(table.name)
        else:
            names.append(path.name if file_names.count(path.name) == 1 else f"{path.parent.name}/{path.name}")
    return [name if names.count(name) == 1 else f"{name} {names[: n + 1].count(name)}" for n, name in enumerate(names)]


def _entry(name: str, holds: Holds, rows: int, path: Path | None, contents: Iterable[bytes]) -> Input:
    """Hash a file as `sha256sum` does, and anything else by its `contents`."""
    if path is None or not path.is_file():
        return Input(name=name, holds=holds, rows=rows, sha256=_sha256(contents), hash_of="contents")
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return Input(name=name, holds=holds, rows=rows, sha256=digest, hash_of="file")


def _sources_of(part: Rows) -> list[Source]:
    """Return the sources that gave at least one of a part's rows."""
    sources = part.table.sources
    if not sources:
        return [Source(part.table)]
    ends = np.cumsum([len(source.rows) for source in sources])
    return [sources[number] for number in np.unique(np.searchsorted(ends, part.rows, "right"))]


def public_data(data: AuditData) -> list[str]:
    """Return the built-in data sets that every scored row is from, or none if some row may be the user's own."""
    scored = [part for name, part in data.parts.items() if name not in ("attack", *FURTHER_ROWS)]
    names = {source.rows.stamp.get("dataset", "") for part in scored for source in _sources_of(part)}
    is_gallery = data.group == "enrolled" or "enrolled" in data.parts
    return [] if "" in names or is_gallery else sorted(names)


class Inputs:
    def __init__(self, data: AuditData, releases: Sequence[Source] = ()) -> None:
        self._protocol = data.protocol
        self._tables: dict[object, tuple[Table, Holds]] = {}
        for table in (*data.only_read, *(part.table for part in data.parts.values())):
            for source in table.sources or (Source(table),):
                self._tables.setdefault(_key(source.rows), (source.rows, "rows"))
                for labels in source.labels:
                    self._tables.setdefault(_key(labels), (labels, "labels"))
        for source in releases:
            self._tables.setdefault(_key(source.rows), (source.rows, "releases"))
        names = _short_names([table for table, _ in self._tables.values()])
        self._names = dict(zip(self._tables, names, strict=True))

    def entries(self) -> Iterator[Input]:
        """Read every input once more, to hash it."""
        for key, (table, holds) in self._tables.items():
            yield _entry(self._names[key], holds, len(table), _path_of(table), _contents(table))
        if (protocol := self._protocol) is not None:
            name = protocol.path.name if protocol.path else protocol.name
            path = protocol.path if protocol.templates is None else None  # templates span several files
            yield _entry(name, "pairs", len(protocol.same), path, _pair_lists(protocol))

    def behind(self, part: Rows) -> list[str]:
        """Return the names of the inputs that a part's rows came from."""
        return list(dict.fromkeys(self._names[_key(source.rows)] for source in _sources_of(part)))

    def without_paths(self, text: str) -> str:
        full_names = {table.name: self._names[key] for key, (table, _) in self._tables.items()}
        for full_name in sorted(full_names, key=len, reverse=True):
            if Path(full_name).is_absolute():
                text = text.replace(full_name, full_names[full_name])
        return text


def _measured_on(findings: Findings) -> list[FigureSource]:
    figures = f"{'Leakage, and every' if findings.groups else 'Every'} figure that is not named below"
    usual = FigureSource(figures=figures, fitted_on=findings.data.learnt_from, scored_on="test")
    return [usual, *(source for section in SECTIONS for source in section.measured_on(section.results_in(findings)))]


def make_record(
    findings: Findings, vectors: AuditedVectors, seed: int, quick: bool, fail_above: float | None, policy: Policy | None
) -> Record:
    given = vectors.raw
    release = vectors.release
    inputs = Inputs(given.data, release.mechanism.sources if release else ())
    parts = {}
    for name, part in given.data.parts.items():
        fingerprints = row_fingerprints(given.arrays[name])
        parts[name] = Part(
            inputs=inputs.behind(part),
            rows=len(part.rows),
            rows_hash=_sha256([np.sort(fingerprints).tobytes()])[:16],
            people_hash=None if part.identities is None else _people_hash(fingerprints, part.groups),
            label_hashes={column: _classes_hash(fingerprints, labels) for column, labels in part.labels.items()},
        )
    stamp = given.data.test.table.stamp
    return Record(
        date=datetime.now(UTC).date().isoformat(),
        version=__version__,
        seed=seed,
        quick=quick,
        fail_above=fail_above,
        policy=dict(policy or {}),
        released_by=stamp["funnel"]["fingerprint"] if release is None and "funnel" in stamp else None,
        inputs=list(inputs.entries()),
        parts=parts,
        measured_on=_measured_on(findings),
    )
