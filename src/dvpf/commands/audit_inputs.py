"""What `audit` and `sweep` both read: verification inputs, and what a run folder knows of its funnel."""

from dataclasses import replace
from pathlib import Path

from dvpf.audit.mechanisms.base import Origin
from dvpf.audit.mechanisms.own import OwnFunnel
from dvpf.audit.metadata import Training
from dvpf.data.importers.protocols import Protocol, read_protocol
from dvpf.data.readers import Data, as_sources, read_table
from dvpf.data.table import Table, concatenate
from dvpf.errors import DvpfError
from dvpf.inference.loading import run_folder_of
from dvpf.models.release import FunnelBase
from dvpf.training import run_folder


def verification_inputs(sources: Data, column: str | None) -> tuple[Table | None, Protocol | None]:
    tables = []
    protocols = []
    for source in as_sources(sources):
        if (protocol := read_protocol(source)) is None:
            tables.append(read_table(source, column=column))
        else:
            protocols.append(replace(protocol, path=Path(source).expanduser()))
    if len(protocols) > 1:
        raise DvpfError("Give one verification protocol at a time: LFW's pairs.txt or IJB-C's meta folder.")
    return concatenate(tables, ", ".join(t.name for t in tables)) if tables else None, next(iter(protocols), None)


def with_its_run(funnel: FunnelBase) -> OwnFunnel:
    provenance = funnel.config.provenance or {}
    origin = Origin(kept_label=provenance.get("utility"), hidden_labels=tuple(provenance.get("sensitive") or ()))
    if (folder := run_folder_of(funnel)) is None:
        rows, has_every_row = run_folder.UNSAVED_TRAINING_ROWS.get(funnel, (None, False))
        return OwnFunnel(funnel, replace(origin, rows=rows, has_every_row=has_every_row))
    record = run_folder.read_record(folder)
    origin = replace(
        origin,
        rows=run_folder.read_training_rows(folder),
        has_every_row=run_folder.knows_all_training_rows(folder),
        training=None if record is None else Training(**{key: record.get(key) for key in Training.model_fields}),
    )
    return OwnFunnel(funnel, origin)
