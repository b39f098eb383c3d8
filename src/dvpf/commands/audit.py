"""`dvpf audit`"""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from dvpf.arguments import as_names, check_seed
from dvpf.audit.gate import gate, read_policy
from dvpf.audit.mechanisms import Mechanism, OwnFunnel
from dvpf.audit.recording import make_record
from dvpf.audit.results import Audit, verdict
from dvpf.audit.runner import run_audit
from dvpf.audit.sections import FULL, QUICK
from dvpf.audit.stored import METRICS
from dvpf.audit.vectors import AuditedVectors
from dvpf.commands.audit_inputs import AuditTables, MechanismLike, open_mechanism
from dvpf.data.outputs import output_folder
from dvpf.data.readers import Data, as_sources, read_joined, read_table, read_tables
from dvpf.data.screening import not_failed
from dvpf.data.table import Table, common_stamp
from dvpf.errors import DvpfError, explaining_memory, listing
from dvpf.inference.loading import run_folder_of
from dvpf.publishing.attachment import attach_audit

_UNNAMED_LABEL = "label"


def _is_array_of_labels(sensitive: Any) -> bool:
    """Tell labels from the names of columns: only labels repeat."""
    return getattr(sensitive, "ndim", None) == 1 and len(set(sensitive.tolist())) < len(sensitive)


def _check_data_arguments(
    data: Data, attack_data: Data, test_data: Data, test_labels: Data, fail_above: float | None, has_others: bool
) -> None:
    given = (data is not None, bool(as_sources(attack_data)), test_data is not None)
    if given not in ((True, False, False), (False, True, True)) and (any(given) or not has_others):
        raise DvpfError("Give either --data, or both --attack-data and --test-data.")
    if test_labels is not None and test_data is None:
        raise DvpfError("--test-labels goes with --test-data. With --data, give all the labels as --labels.")
    if fail_above is not None and not 0 <= fail_above < 1:
        raise DvpfError(f"--fail-above is a share, such as 0.10 for 10 points above chance, not {fail_above}.")


def _check_mechanism_arguments(
    funnel: object, has_releases: bool, key: str | None, decoded: bool, attach: bool
) -> None:
    if decoded and funnel is None:
        raise DvpfError("--decoded needs --funnel. A file that was decoded already is audited without either.")
    if has_releases and funnel is not None:
        raise DvpfError("Give either --funnel, which releases the rows, or --released, which holds their releases.")
    if key is not None and not has_releases:
        raise DvpfError("--key pairs the rows of --released with the raw ones. Give that too.")
    if decoded and attach:
        raise DvpfError("--attach stores the thresholds of Z, which do not hold for decoded vectors. Leave one out.")


def _attributes(
    sensitive: list[str], mechanism: Mechanism | None, tables: Sequence[Table], has_reference: bool
) -> list[str]:
    """Return the attributes that were named, or with a reference those that the funnel is to hide."""
    hidden = list(mechanism.provenance.hidden_labels if mechanism else ())
    if not sensitive and not has_reference and any(table.find(name) for table in tables for name in hidden):
        raise DvpfError(f"Name the column to attack with --sensitive. This funnel is to hide {listing(hidden)}.")
    return sensitive or (hidden if has_reference else [])


def _kept_column(mechanism: Mechanism | None, tables: Sequence[Table], sensitive: list[str]) -> str | None:
    """Return the label that the funnel was trained to keep, if the audit's rows have it."""
    kept = mechanism.provenance.kept_label if mechanism else None
    return kept if kept and kept not in sensitive and all(table.find(kept) for table in tables) else None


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
    system: str | None = None,
    purpose: str | None = None,
    owner: str | None = None,
    reference: Data = None,
    enrolled: Data = None,
) -> dict[str, Any]:
    """Measure what fresh attackers read, and what utility is left.

    Args:
        data: Rows to split into attack and test rows.
        sensitive: The column or columns to attack. The identity column is judged by how well unseen people link.
            Without it, a mechanism that names no attribute is attacked on every label column. Rows with identities
            alone give the cost and the thresholds, and no leakage.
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
        system: The name of the system that is assessed, for the report's first sheet.
        purpose: What that system is for.
        owner: Who is responsible for it.
        reference: Labelled rows of the same face model, from which the attributes that the rows lack are guessed.
            Their figures are named as in "gender (model-labelled)", and their intervals allow for wrong guesses.
        enrolled: The rows that the funnel was fitted on, which are scored apart from later people. With its run folder,
            they are also recognised among the other rows.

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
    has_releases = bool(as_sources(released))
    has_reference = bool(as_sources(reference))
    has_enrolled = bool(as_sources(enrolled))
    if funnel is None and not has_releases and has_enrolled:
        raise DvpfError("--enrolled names the rows that a funnel was fitted on. Give that as --funnel.")
    if not sensitive and funnel is None and not has_releases and not has_reference:
        raise DvpfError("Name the column to attack with --sensitive.")
    _check_data_arguments(
        data, attack_data, test_data, test_labels, fail_above, has_enrolled or bool(as_sources(verification))
    )
    _check_mechanism_arguments(funnel, has_releases, key, decoded, attach)
    limits = None if policy is None else read_policy(policy)
    with nullcontext() if output_dir is None else output_folder(output_dir, METRICS, overwrite) as folder:
        mechanism = None if funnel is None else open_mechanism(funnel, decoded)
        home = run_folder_of(mechanism.funnel) if isinstance(mechanism, OwnFunnel) else None
        if attach and home is None:
            raise DvpfError("--attach stores the result with a funnel. Give its local folder as --funnel.")

        label_name = sensitive[0] if sensitive else _UNNAMED_LABEL
        if data is not None:
            attacked = read_tables([read_table(data, column=column)], column, labels, label_name)
        elif test_data is None:
            if labels is not None:
                raise DvpfError("--labels goes with --data or --attack-data. Give the rows that it labels as --data.")
            attacked = []
        else:
            attacked = read_tables(attack_data, column, labels, label_name)
            attacked.append(read_table(test_data, column=column, labels=test_labels, label_name=label_name))
        tables = AuditTables(
            attacked, verification, column, second=second_data, unlabelled=unlabelled, enrolled=enrolled
        )
        sensitive = _attributes(sensitive, mechanism, tables.own, has_reference)
        if has_releases:
            mechanism = tables.pair_with(released, key, column)
        is_released = ("funnel" in common_stamp(tables.everything) or bool(blocks)) and mechanism is None
        tables.prepare_for(mechanism, blocks)
        utility = utility or _kept_column(mechanism, tables.own, sensitive)
        if (labelled := read_joined(reference, column)) is not None:
            if is_released:
                raise DvpfError(
                    "--reference guesses labels from raw rows, and these are releases. Give the raw rows and --funnel."
                )
            sensitive = tables.guess(labelled, sensitive, mechanism, identity=identity, utility=utility, key=key)
        screen = not_failed if mechanism is None else mechanism.screen
        rows = tables.rows(sensitive, key, mechanism, utility=utility, identity=identity, seed=seed, screen=screen)

        given = AuditedVectors(rows, QUICK if quick else FULL, "released" if is_released else "raw")
        findings, vectors = run_audit(given, mechanism, rows.sensitive, seed)
        record = make_record(findings, vectors, seed, quick, fail_above, limits)
        record = record.replace(system=system, purpose=purpose, owner=owner)
        judged = gate(findings, fail_above, limits)
        result = Audit(**findings.measured(), gate=judged, verdict=verdict(findings), record=record)
        if folder is not None:
            from dvpf.report.page import write_report  # matplotlib is slow to import

            write_report(folder, result, None if quick else vectors)
        if attach and home is not None:
            attach_audit(home, result)
        return result.to_json()
