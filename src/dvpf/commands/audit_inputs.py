"""Open what `audit` and `sweep` are given: verification inputs, and the mechanism with what is known of it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dvpf.audit.foreign_mechanisms import FinishedRows, Foreign, Function, Graph
from dvpf.audit.measurements import Training
from dvpf.audit.mechanisms import Mechanism, OwnFunnel, TrainingProvenance
from dvpf.data.blinding import agreed_blocks, as_blinded, refuse_unstated_blinding, stamped_blocks
from dvpf.data.importers.choice import with_every_number
from dvpf.data.importers.protocols import Protocol, read_protocol
from dvpf.data.readers import Data, as_sources, read_table
from dvpf.data.table import Table, concatenate
from dvpf.errors import DvpfError
from dvpf.inference.decoding import load_decoder
from dvpf.inference.loading import FunnelLike, best_device, load_funnel, run_folder_of
from dvpf.models.release import FunnelBase
from dvpf.training import run_folder

MechanismLike = FunnelLike | Callable[[Any], Any]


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
    origin = TrainingProvenance(
        kept_label=provenance.get("utility"), hidden_labels=tuple(provenance.get("sensitive") or ())
    )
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


def open_mechanism(funnel: MechanismLike, decoded: bool) -> Mechanism:
    is_named = isinstance(funnel, str | os.PathLike)
    is_graph = is_named and Path(str(funnel)).suffix.lower() == ".onnx" and not Path(str(funnel)).is_dir()
    if is_named and not is_graph and Path(str(funnel)).expanduser().is_file():
        raise DvpfError(f"{funnel} is not a run folder or an .onnx file. A table of releases goes in --released.")
    if isinstance(funnel, FunnelBase | str | os.PathLike) and not is_graph:
        model = load_funnel(funnel, device=best_device())
        return replace(with_its_run(model), decoder=load_decoder(model) if decoded else None)
    if decoded:
        raise DvpfError("--decoded needs the decoder in a run folder. Give that folder as --funnel.")
    if is_graph:
        return Graph(Path(str(funnel)).expanduser())
    if not callable(funnel):
        raise DvpfError(
            f"The funnel is a {type(funnel).__name__}. Give a run folder, an .onnx file or a function, such as a "
            "fitted transformer's `transform`. Rows that were released already go in `released`."
        )
    return Function(funnel)


def _read_released(source: Data, column: str | None) -> Table:
    """`column` names the raw vectors, and the releases may go by that name or by the usual one.

    Every number of a release is attacked, even one that looks like a label.
    """
    try:
        return read_table(source, column=with_every_number(column))
    except DvpfError:
        if column is None:
            raise
        return read_table(source, column=with_every_number(None))


def finished_rows(released: Data, raw: Sequence[Table], key: str | None, column: str | None) -> FinishedRows:
    return FinishedRows([_read_released(source, column) for source in as_sources(released)], raw, key)


def state_blocks(mechanism: Mechanism, blocks: int | None) -> None:
    """Take the user's word for a mechanism that does not say whether it blinds, and check it against one that does."""
    if isinstance(mechanism, Foreign):
        mechanism.stated_blocks = agreed_blocks({"--blocks": blocks, mechanism.name: mechanism.stated_blocks})
    else:
        agreed_blocks({"--blocks": blocks, "the funnel": mechanism.blocks})


def with_blocks(attacked: Sequence[Table], everything: Sequence[Table], blocks: int | None) -> list[Table]:
    """The same for vectors that are audited without a mechanism."""
    agreed = agreed_blocks({"--blocks": blocks, **stamped_blocks(everything)})
    for table in attacked:
        if agreed is None and table.images is None:
            refuse_unstated_blinding(table.name, next(table.chunks()))
    return [as_blinded(table, agreed) for table in attacked]
