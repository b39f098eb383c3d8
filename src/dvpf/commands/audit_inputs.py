"""Open what `audit` and `sweep` are given: verification inputs, and the mechanism with what is known of it."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from dvpf.audit.data import AuditData, TooFewToLink, assemble
from dvpf.audit.foreign_mechanisms import FinishedRows, Foreign, Function, Graph
from dvpf.audit.label_columns import label_columns
from dvpf.audit.measurements import Training
from dvpf.audit.mechanisms import Mechanism, OwnFunnel, TrainingProvenance
from dvpf.data.importers.protocols import Protocol, read_protocol
from dvpf.data.labels import IDENTITY, person_column
from dvpf.data.readers import Data, as_sources, read_joined, read_table
from dvpf.data.screening import agreed_blocks, as_blinded, refuse_unstated_blinding, stamped_blocks
from dvpf.data.table import Table, concatenate
from dvpf.errors import DvpfError
from dvpf.inference.loading import FunnelLike, best_device, load_funnel, run_folder_of
from dvpf.inference.releasing import load_decoder
from dvpf.models.release import FunnelBase
from dvpf.training import run_folder

MechanismLike = FunnelLike | Callable[[Any], Any]

_LOST_WITHOUT = {
    "verification": "the cost to verification on them",
    "second": "the leak in that population",
    "unlabelled": "what an attacker gains from them",
}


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


def _training_in(folder: Path) -> Training | None:
    if (record := run_folder.read_record(folder)) is None:
        return None
    try:
        return Training(**{key: record.get(key) for key in Training.model_fields})
    except ValidationError as error:
        raise DvpfError(
            f"{folder / run_folder.RECORD} is damaged: its {error.errors()[0]['loc'][0]!r} cannot be read. Restore "
            "the file, or take that entry out."
        ) from error


def with_its_run(funnel: FunnelBase) -> OwnFunnel:
    """Wrap a funnel with what its config and its run folder record of its training."""
    folder = run_folder_of(funnel)
    training = None if folder is None else _training_in(folder)
    rows, has_every_row = run_folder.training_rows_of(funnel)
    labels = funnel.config.provenance or {}
    hidden = tuple(labels.get("sensitive") or ())
    return OwnFunnel(funnel, TrainingProvenance(rows, has_every_row, training, labels.get("utility"), hidden))


def open_mechanism(funnel: MechanismLike, decoded: bool) -> Mechanism:
    is_named = isinstance(funnel, str | os.PathLike)
    is_graph = is_named and Path(str(funnel)).suffix.lower() == ".onnx" and not Path(str(funnel)).is_dir()
    if is_named and not is_graph and Path(str(funnel)).expanduser().is_file():
        raise DvpfError(f"{funnel} is not a run folder or an .onnx file. A table of releases goes in --released.")
    if isinstance(funnel, FunnelLike) and not is_graph:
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
    """Read releases from the raw vectors' `column`, or else from the usual one.

    Every number of a release is attacked, even one that looks like a label.
    """
    try:
        return read_table(source, column=f"{column or ''}:all")
    except DvpfError:
        if column is None:
            raise
        return read_table(source, column=":all")


class AuditTables:
    """An audit's tables, on their way to the mechanism and to `assemble`."""

    def __init__(
        self, attacked: list[Table], verification: Data, second: Data, unlabelled: Data, column: str | None
    ) -> None:
        self.attacked = attacked  # one to split, or the attack tables and then the test table
        pairs, self.protocol = verification_inputs(verification, column)
        further = {
            "verification": pairs,
            "second": read_joined(second, column),
            "unlabelled": read_joined(unlabelled, column),
        }
        self.further = {part: table for part, table in further.items() if table is not None}
        self.everything = [*attacked, *self.further.values()]  # as they were given
        self.notes: list[str] = []

    def pair_with(self, released: Data, key: str | None, column: str | None) -> FinishedRows:
        """Pair the rows with their releases. Leave out the tables that have none, and say what is then not measured."""
        releases = [_read_released(source, column) for source in as_sources(released)]
        mechanism = FinishedRows(releases, self.everything, key)
        for part in [part for part, table in self.further.items() if mechanism.positions(table) is None]:
            name = Path(self.further.pop(part).name).name
            self.notes.append(
                f"--released has no rows of {name}, so {_LOST_WITHOUT[part]} was not measured. Give their releases too."
            )
            if part == "verification":
                self.protocol = None  # its files were in that table
        return mechanism

    def prepare_for(self, mechanism: Mechanism | None, blocks: int | None) -> None:
        """Make the tables its input. The user's `blocks` stand where nothing else tells, and are checked otherwise."""
        if mechanism is None:
            agreed = agreed_blocks({"--blocks": blocks, **stamped_blocks(self.everything)})
            for table in self.attacked:
                if agreed is None and table.images is None:
                    refuse_unstated_blinding(table.name, next(table.chunks()))
            self.attacked = [as_blinded(table, agreed) for table in self.attacked]
            return
        if isinstance(mechanism, Foreign):
            mechanism.stated_blocks = agreed_blocks({"--blocks": blocks, mechanism.name: mechanism.stated_blocks})
        else:
            agreed_blocks({"--blocks": blocks, "the funnel": mechanism.blocks})
        self.attacked = [mechanism.as_input(table) for table in self.attacked]
        self.further = {part: mechanism.as_input(table) for part, table in self.further.items()}

    def rows(self, sensitive: list[str], key: str | None, **options: Any) -> AuditData:
        """Choose the rows, by `assemble` with its `options`. With nothing `sensitive`, every label is attacked."""
        left_out: dict[str, str] = {}
        if not sensitive:
            taken = [name for name in (options["identity"] or IDENTITY, options["utility"], key) if name]
            sensitive, left_out = label_columns(self.attacked, taken)
        person = person_column(sensitive, options["identity"])
        options |= {"protocol": self.protocol, **self.further}
        try:
            attributes = [name for name in sensitive if name != person]
            data = assemble(self.attacked, attributes, hidden_people=person, **options)
        except TooFewToLink as error:
            data = assemble(self.attacked, sensitive, **options)
            data.notes.append(f"{error} So each person was attacked as a class, which says nothing about new people.")
        data.notes.extend(self.notes)
        data.notes.extend(f"The verdict on leakage leaves out {name!r}, as {why}." for name, why in left_out.items())
        if len({"funnel" in table.stamp for table in self.everything}) > 1:
            data.notes.append(
                "Only some of these files say which funnel released them. Check that one funnel made all."
            )
        return replace(data, left_out_of_headline=left_out)
