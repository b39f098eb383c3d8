"""Open what `audit` and `sweep` are given: verification inputs, and the mechanism with what is known of it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from dvpf.audit.data import AuditData, TooFewToLink, assemble
from dvpf.audit.enrolment import marked
from dvpf.audit.foreign_mechanisms import FinishedRows, Foreign, Function, Graph
from dvpf.audit.guessing import CannotGuess, for_attackers, guess_labels, model_labelled
from dvpf.audit.label_columns import label_columns, nothing_to_measure
from dvpf.audit.measurements import Guesser, Training
from dvpf.audit.mechanisms import Mechanism, OwnFunnel, TrainingProvenance
from dvpf.data.importers.protocols import Protocol, read_protocol
from dvpf.data.labels import IDENTITY, person_column
from dvpf.data.readers import Data, as_sources, read_joined, read_table
from dvpf.data.screening import agreed_blocks, as_blinded, refuse_unstated_blinding, stamped_blocks
from dvpf.data.table import Table, check_comparable, concatenate, fingerprints_of
from dvpf.errors import DvpfError, listing
from dvpf.inference.loading import FunnelLike, best_device, load_funnel, run_folder_of
from dvpf.inference.releasing import load_decoder
from dvpf.models.release import FunnelBase
from dvpf.training import run_folder

MechanismLike = FunnelLike | Callable[[Any], Any]

_LOST_WITHOUT = {
    "verification": "the cost to verification on them",
    "second": "the leak in that population",
    "unlabelled": "what an attacker gains from them",
    "enrolled": "the leak of the enrolled rows",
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
    provenance = TrainingProvenance(rows, has_every_row, training, labels.get("utility"), hidden)
    if enrolled := funnel.config.enrolled:
        provenance = replace(provenance, enrolled_rows=enrolled["rows"], enrolled=run_folder.enrolled_rows_of(funnel))
    return OwnFunnel(funnel, provenance)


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

    def __init__(self, attacked: list[Table], verification: Data, column: str | None, **sources: Data) -> None:
        """`sources` are the "second", "unlabelled" and "enrolled" rows."""
        pairs, self.protocol = verification_inputs(verification, column)
        further = {"verification": pairs, **{part: read_joined(source, column) for part, source in sources.items()}}
        self.further = {part: table for part, table in further.items() if table is not None}
        self._only_read: list[Table] = []
        self._named_as_enrolled = self._fingerprints_of_enrolled(attacked)
        if not attacked:
            if not self.further.keys() & {"enrolled", "verification"}:
                raise DvpfError("A list of pairs needs the rows that it names. Give their table as --verification too.")
            attacked = [self.further.pop("enrolled" if "enrolled" in self.further else "verification")]
        self.attacked = attacked  # one to split, or the attack tables and then the test table
        self.everything = [*attacked, *self.further.values()]  # as they were given
        self.notes: list[str] = []
        self._guessers: dict[str, Guesser] = {}
        self._unguessed: dict[str, str] = {}  # the reference's columns that were not attacked, and why
        self._enrolled_rows = 0

    def _fingerprints_of_enrolled(self, attacked: list[Table]) -> np.ndarray | None:
        """Return those of --enrolled. If it only names rows of the attacked tables, those stand for it."""
        if (table := self.further.get("enrolled")) is None:
            return None
        if any(one.images is not None for one in (table, *attacked)):
            raise DvpfError("--enrolled takes vectors, as the other rows then must. Run `dvpf embed` on the images.")
        named = np.unique(fingerprints_of(table))
        if attacked and np.isin(named, fingerprints_of(*attacked)).all():
            self._only_read.append(self.further.pop("enrolled"))
        return named

    @property
    def own(self) -> list[Table]:
        """The tables that need the attributes."""
        return [*([self.further["enrolled"]] if "enrolled" in self.further else []), *self.attacked]

    def _replace(self, parts: Sequence[str], change: Callable[[list[Table]], list[Table]]) -> None:
        """Change the attacked tables and these further ones together."""
        present = [part for part in parts if part in self.further]
        changed = change([*self.attacked, *(self.further[part] for part in present)])
        self.further |= dict(zip(present, changed[len(self.attacked) :], strict=True))
        self.attacked = changed[: len(self.attacked)]

    def _mark_enrolled(self, provenance: TrainingProvenance, identity: str | None) -> None:
        """Mark the rows that the funnel was fitted on: those on its record, and those that were named as such."""
        fitted = provenance.enrolled
        if (named := self._named_as_enrolled) is not None:
            if fitted is not None and (unknown := len(np.setdiff1d(named, fitted))):
                self.notes.append(
                    f"{unknown:,} rows of --enrolled are not on the funnel's record of enrolled rows, and count as "
                    "enrolled all the same. If it was not fitted on them, give them as --data."
                )
            fitted = named if fitted is None else np.union1d(named, fitted)
        self._enrolled_rows = provenance.enrolled_rows or (0 if fitted is None else len(fitted))
        if fitted is not None:
            self._replace(("enrolled", "verification"), lambda tables: marked(tables, fitted, identity, self.notes))

    def guess(
        self, reference: Table, sensitive: list[str], mechanism: Mechanism | None, **taken: str | None
    ) -> list[str]:
        """Guess the attributes that the rows lack, and return the names under which all are attacked."""
        self._only_read.append(reference)
        can_be_released = not isinstance(mechanism, FinishedRows)
        if mechanism is not None and can_be_released:
            reference = mechanism.as_input(reference)
        check_comparable([reference, *self.attacked, *self.further.values()])
        are_named = bool(sensitive)
        if not are_named:
            sensitive, left_out = label_columns([reference], [IDENTITY, *filter(None, taken.values())])
            self.notes += [f"{name!r} of the reference was not guessed, as {why}." for name, why in left_out.items()]
        if not sensitive:
            raise DvpfError(f"{reference.name} has no label column. Give a --reference with labels, such as FairFace.")
        person = person_column(sensitive, taken["identity"])
        lacking = [name for name in sensitive if name != person and not all(table.find(name) for table in self.own)]
        for name in lacking:
            try:
                self._replace(("enrolled", "verification", "second"), partial(self._guessed, reference, name))
            except CannotGuess:
                sensitive = [other for other in sensitive if other != name]
                if are_named or not sensitive:
                    raise
                self._unguessed[name] = "a model of the reference does not guess it clearly better than chance"
        names = {name: model_labelled(name) if name in lacking else name for name in sensitive}
        # An attacker who held the very rows under attack would only look them up.
        is_other = ~np.isin(fingerprints_of(reference), fingerprints_of(*self.own))
        if can_be_released and is_other.any():
            kept = {taken["utility"]: taken["utility"]} if taken["utility"] else {}
            self.further["reference"] = for_attackers(reference, names | kept).select(is_other)
        return list(names.values())

    def _guessed(self, reference: Table, name: str, tables: list[Table]) -> list[Table]:
        tables, self._guessers[model_labelled(name)] = guess_labels(reference, name, tables)
        return tables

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

    def rows(self, sensitive: list[str], key: str | None, mechanism: Mechanism | None, **options: Any) -> AuditData:
        """Choose the rows, by `assemble` with its `options`. With nothing `sensitive`, any label is attacked.

        A funnel that is to hide certain labels is not judged by others.
        """
        left_out = self._unguessed
        if not sensitive and not (mechanism and mechanism.provenance.hidden_labels):
            taken = [name for name in (options["identity"] or IDENTITY, options["utility"], key) if name]
            sensitive, left_out = label_columns(self.attacked, taken)
        person = person_column(sensitive, options["identity"])
        for table in self.own:
            if lacking := [name for name in sensitive if name != person and not table.find(name)]:
                raise DvpfError(
                    f"{table.name} has no column {lacking[0]!r}. Its columns are {listing(table.columns)}. Give "
                    "its labels with --labels, or labelled rows of the same face model as --reference."
                )
        if mechanism is not None:
            self._mark_enrolled(mechanism.provenance, options["identity"])
        options |= {"protocol": self.protocol, **self.further}
        try:
            attributes = [name for name in sensitive if name != person]
            data = assemble(self.attacked, attributes, hidden_people=person, **options)
        except TooFewToLink as error:
            data = assemble(self.attacked, sensitive, **options)
            data.notes.append(f"{error} So each person was attacked as a class, which says nothing about new people.")
        if not (sensitive or data.utility or data.parts.keys() & {"verification", "protocol", "enrolled_pairs"}):
            raise nothing_to_measure(self.attacked[-1], left_out)
        data.notes.extend(self.notes)
        data.notes.extend(f"The verdict on leakage leaves out {name!r}, as {why}." for name, why in left_out.items())
        if len({"funnel" in table.stamp for table in self.everything}) > 1:
            data.notes.append(
                "Only some of these files say which funnel released them. Check that one funnel made all."
            )
        return replace(
            data,
            left_out_of_headline=left_out,
            model_labelled=self._guessers,
            only_read=self._only_read,
            enrolled_rows=self._enrolled_rows,
        )
