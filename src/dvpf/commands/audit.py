"""`dvpf audit`"""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from dvpf.audit.catalogue import FULL, QUICK
from dvpf.audit.data import TooFewToLink, assemble
from dvpf.audit.foreign_mechanisms import FinishedRows
from dvpf.audit.gate import gate, read_policy
from dvpf.audit.label_columns import label_columns
from dvpf.audit.mechanisms import Mechanism, OwnFunnel
from dvpf.audit.recording import make_record
from dvpf.audit.results import METRICS, Audit, verdict
from dvpf.audit.runner import Auditor
from dvpf.commands.audit_inputs import (
    MechanismLike,
    finished_rows,
    open_mechanism,
    state_blocks,
    verification_inputs,
    with_blocks,
)
from dvpf.commands.options import as_names, check_seed
from dvpf.data.labels import IDENTITY, person_column
from dvpf.data.outputs import output_folder
from dvpf.data.readers import Data, as_sources, read_joined, read_table, read_tables
from dvpf.data.screening import not_failed
from dvpf.data.table import Table, common_stamp
from dvpf.errors import DvpfError, explaining_memory, listing
from dvpf.inference.loading import run_folder_of
from dvpf.publishing.attachment import attach_audit

_UNNAMED_LABEL = "label"
_LOST_WITHOUT = {
    "verification": "the cost to verification on them",
    "second": "the leak in that population",
    "unlabelled": "what an attacker gains from them",
}


def _is_array_of_labels(sensitive: Any) -> bool:
    """Labels repeat, and the names of columns do not."""
    return getattr(sensitive, "ndim", None) == 1 and len(set(sensitive.tolist())) < len(sensitive)


def _check_arguments(
    data: Data, attack_data: Data, test_data: Data, test_labels: Data, fail_above: float | None
) -> None:
    if (data is None) != bool(as_sources(attack_data)) or (data is None) == (test_data is None):
        raise DvpfError("Give either --data, or both --attack-data and --test-data.")
    if test_labels is not None and test_data is None:
        raise DvpfError("--test-labels goes with --test-data. With --data, give all the labels as --labels.")
    if fail_above is not None and not 0 <= fail_above < 1:
        raise DvpfError(f"--fail-above is a share, such as 0.10 for 10 points above chance, not {fail_above}.")


def _kept_column(mechanism: Mechanism, tables: Sequence[Table], sensitive: list[str]) -> str | None:
    """The label that the funnel was trained to keep, if the audit's rows have it."""
    kept = mechanism.origin.kept_label
    return kept if kept and kept not in sensitive and all(table.find(kept) for table in tables) else None


def _drop_unreleased(further: dict[str, Table | None], mechanism: FinishedRows) -> list[str]:
    """Leave out the tables that have no releases, and say what is then not measured."""
    notes = []
    for part, table in further.items():
        if table is not None and not mechanism.covers(table):
            further[part] = None
            notes.append(
                f"--released has no rows of {Path(table.name).name}, so {_LOST_WITHOUT[part]} was not measured. "
                "Give their releases too."
            )
    return notes


@explaining_memory
def audit(
    data: Data = None,
    sensitive: str | Sequence[str] = (),
    *,
    funnel: MechanismLike | None = None,
    attack_data: Data = None,
    test_data: Data = None,
    verification: Data = None,
    second_data: Data = None,
    utility: str | None = None,
    labels: Data = None,
    test_labels: Data = None,
    column: str | None = None,
    identity: str | None = None,
    fail_above: float | None = None,
    output_dir: str | os.PathLike[str] | None = None,
    quick: bool = False,
    attach: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    unlabelled: Data = None,
    policy: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    decoded: bool = False,
    released: Data = None,
    key: str | None = None,
    blocks: int | None = None,
) -> dict[str, Any]:
    """Measure what fresh attackers read, and what utility is left.

    Args:
        data: Rows to split into attack and test rows.
        sensitive: The column or columns to attack. The identity column is judged by how well unseen people link.
            Without it, a mechanism that names no attribute is attacked on every label column.
        funnel: With one, the rows are its inputs, and both they and their releases are measured. It may also be an
            .onnx file, or a function from an array of rows to an array of vectors.
        attack_data: In place of `data`, the rows that attackers learn from. It may be a list of sources.
        test_data: With `attack_data`, the rows that attackers are scored on.
        verification: Tables with identities, and at most one protocol such as LFW's pairs.txt.
        second_data: Another data set to attack.
        utility: A column whose accuracy is measured.
        labels: Labels for data that has none: a file, a table or an array.
        test_labels: The same for `test_data`.
        column: The column that holds X, if it is not "embedding" or "image".
        identity: The column that names the person, if it is not "identity".
        fail_above: The gate's limit, as a share above chance.
        output_dir: Where report.html and metrics.json go.
        quick: Measure only the headline figures and utility.
        attach: Store the result and its thresholds in the funnel's folder.
        seed: The same seed gives the same result.
        overwrite: Replace an earlier output.
        unlabelled: Rows without labels, which the attacker labels for itself and then learns from too.
        policy: Further limits for the gate, as a YAML file or a mapping.
        decoded: Measure X̂, which `apply(decoded=True)` releases, in place of Z.
        released: In place of `funnel`, what any mechanism made of the rows. It may be a list of sources.
        key: The column that pairs `released` with the raw rows, if it is not plain which does.
        blocks: For blinded releases whose stamp, graph or function does not say so, the number of their blocks.

    Returns:
        What metrics.json holds. With a limit, `["gate"]["passed"]` says whether it was met.

    Example:
        >>> metrics = dvpf.audit("held_out.parquet", "gender", funnel="runs/gender")
        >>> metrics["released"]["leakage"]["gender"]["strongest"]
    """
    if labels is None and _is_array_of_labels(sensitive):
        labels = sensitive
        sensitive = str(getattr(labels, "name", None) or _UNNAMED_LABEL)
    sensitive = as_names(sensitive)
    check_seed(seed)
    if not sensitive and funnel is None and not as_sources(released):
        raise DvpfError("Name the column to attack with --sensitive.")
    _check_arguments(data, attack_data, test_data, test_labels, fail_above)
    if decoded and funnel is None:
        raise DvpfError("--decoded needs --funnel. A file that was decoded already is audited without either.")
    if as_sources(released) and funnel is not None:
        raise DvpfError("Give either --funnel, which releases the rows, or --released, which holds their releases.")
    if key is not None and not as_sources(released):
        raise DvpfError("--key pairs the rows of --released with the raw ones. Give that too.")
    if decoded and attach:
        raise DvpfError("--attach stores the thresholds of Z, which do not hold for decoded vectors. Leave one out.")
    limits = None if policy is None else read_policy(policy)
    with nullcontext() if output_dir is None else output_folder(output_dir, METRICS, overwrite) as folder:
        mechanism = None if funnel is None else open_mechanism(funnel, decoded)
        home = run_folder_of(mechanism.funnel) if isinstance(mechanism, OwnFunnel) else None
        if attach and home is None:
            raise DvpfError("--attach stores the result with a funnel. Give its local folder as --funnel.")
        if not sensitive and mechanism is not None and (hidden := mechanism.origin.hidden_labels):
            raise DvpfError(f"Name the column to attack with --sensitive. This funnel is to hide {listing(hidden)}.")

        label_name = sensitive[0] if sensitive else _UNNAMED_LABEL
        if data is not None:
            tables = read_tables([read_table(data, column=column)], column, labels, label_name)
        else:
            tables = read_tables(attack_data, column, labels, label_name)
            tables.append(read_table(test_data, column=column, labels=test_labels, label_name=label_name))
        pairs, protocol = verification_inputs(verification, column)
        further = {
            "verification": pairs,
            "second": read_joined(second_data, column),
            "unlabelled": read_joined(unlabelled, column),
        }
        everything = [*tables, *filter(None, further.values())]
        notes = []
        if as_sources(released):
            mechanism = finished_rows(released, everything, key, column)
            notes = _drop_unreleased(further, mechanism)
            if pairs is not None and further["verification"] is None:
                protocol = None  # its files were in that table
        is_released = "funnel" in common_stamp(everything) and mechanism is None
        if mechanism is None:
            tables = with_blocks(tables, everything, blocks)
            is_released = is_released or bool(blocks)
        else:
            state_blocks(mechanism, blocks)
            tables = [mechanism.as_input(table) for table in tables]
            further = {part: table and mechanism.as_input(table) for part, table in further.items()}
            utility = utility or _kept_column(mechanism, tables, sensitive)
        left_out: dict[str, str] = {}
        if not sensitive:
            columns = label_columns(tables, [name for name in (identity or IDENTITY, utility, key) if name])
            sensitive = columns.attacked
            left_out = columns.left_out
            notes += [f"The verdict on leakage leaves out {name!r}, as {why}." for name, why in left_out.items()]
        person = person_column(sensitive, identity)
        attributes = [name for name in sensitive if name != person]
        rows_for = partial(
            assemble,
            tables,
            utility=utility,
            identity=identity,
            verification=further["verification"],
            protocol=protocol,
            second=further["second"],
            unlabelled=further["unlabelled"],
            seed=seed,
            screen=not_failed if mechanism is None else mechanism.screen,
        )
        try:
            rows = rows_for(attributes, hidden_people=person)
        except TooFewToLink as error:
            attributes = list(sensitive)
            rows = rows_for(attributes)
            rows.notes.append(f"{error} So each person was attacked as a class, which says nothing about new people.")
        rows.notes.extend(notes)
        rows.left_out_of_headline.update(left_out)
        if len({"funnel" in table.stamp for table in everything}) > 1:
            rows.notes.append(
                "Only some of these files say which funnel released them. Check that one funnel made all."
            )

        auditor = Auditor(rows, QUICK if quick else FULL, seed=seed, is_released=is_released)
        findings, sides = auditor.run(mechanism, attributes)
        record = make_record(findings, sides, seed=seed, quick=quick, fail_above=fail_above, policy=limits)
        judged = gate(findings, fail_above, limits)
        result = Audit(**findings.measured(), gate=judged, verdict=verdict(findings), record=record)
        if folder is not None:
            from dvpf.report.page import write_report  # matplotlib is slow to import

            write_report(folder, result, [] if quick else sides)
        if attach and home is not None:
            attach_audit(home, result)
        return result.to_json()
