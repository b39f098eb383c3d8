"""The inputs of an audit, each under a short name of its own."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dvpf.audit import hashes
from dvpf.audit.data import AuditData, Rows
from dvpf.audit.record import Holds, Input
from dvpf.data.importers.protocols import Protocol
from dvpf.data.table import Source, Table


def _path_of(table: Table) -> Path | None:
    path = Path(table.name).expanduser()
    return path.absolute() if path.exists() else None


def _key(table: Table) -> object:
    """A file that was read twice is one input."""
    path = _path_of(table)
    return path.resolve() if path else id(table)


def _short_names(tables: Sequence[Table]) -> list[str]:
    """The file's name. Files of one name also get their folder's, and then a number."""
    paths = [_path_of(table) for table in tables]
    file_names = [path.name for path in paths if path]
    names = []
    for table, path in zip(tables, paths, strict=True):
        if path is None:
            names.append(table.name)
        else:
            names.append(path.name if file_names.count(path.name) == 1 else f"{path.parent.name}/{path.name}")
    return [name if names.count(name) == 1 else f"{name} {names[: n + 1].count(name)}" for n, name in enumerate(names)]


def _table_entry(table: Table, name: str, holds: Holds) -> Input:
    path = _path_of(table)
    if path and path.is_file():
        return Input(name=name, holds=holds, rows=len(table), sha256=hashes.file_hash(path), hash_of="file")
    return Input(name=name, holds=holds, rows=len(table), sha256=hashes.contents_hash(table), hash_of="contents")


def _protocol_entry(protocol: Protocol) -> Input:
    name = protocol.path.name if protocol.path else protocol.name
    pairs = len(protocol.same)
    if protocol.path and protocol.path.is_file() and protocol.templates is None:  # templates span several files
        return Input(name=name, holds="pairs", rows=pairs, sha256=hashes.file_hash(protocol.path), hash_of="file")
    return Input(name=name, holds="pairs", rows=pairs, sha256=hashes.protocol_hash(protocol), hash_of="contents")


def _sources_of(part: Rows) -> list[Source]:
    """Those that gave at least one of its rows."""
    sources = part.table.sources
    if not sources:
        return [Source(part.table)]
    ends = np.cumsum([len(source.rows) for source in sources])
    return [sources[number] for number in np.unique(np.searchsorted(ends, part.rows, "right"))]


class Inputs:
    def __init__(self, data: AuditData, releases: Sequence[Source] = ()) -> None:
        self._protocol = data.protocol
        self._tables: dict[object, tuple[Table, Holds]] = {}
        for part in data.parts.values():
            for source in part.table.sources or _sources_of(part):
                self._add(source.rows, "rows")
                for labels in source.labels:
                    self._add(labels, "labels")
        for source in releases:
            self._add(source.rows, "releases")
        names = _short_names([table for table, _ in self._tables.values()])
        self._names = dict(zip(self._tables, names, strict=True))

    def _add(self, table: Table, holds: Holds) -> None:
        self._tables.setdefault(_key(table), (table, holds))

    def entries(self) -> list[Input]:
        """This reads every input once more, to hash it."""
        found = [_table_entry(table, self._names[key], holds) for key, (table, holds) in self._tables.items()]
        return found if self._protocol is None else [*found, _protocol_entry(self._protocol)]

    def behind(self, part: Rows) -> list[str]:
        """The names of the inputs that its rows came from."""
        return list(dict.fromkeys(self._names[_key(source.rows)] for source in _sources_of(part)))

    def without_paths(self, text: str) -> str:
        full_names = {table.name: self._names[key] for key, (table, _) in self._tables.items()}
        for full_name in sorted(full_names, key=len, reverse=True):
            if Path(full_name).is_absolute():
                text = text.replace(full_name, full_names[full_name])
        return text
