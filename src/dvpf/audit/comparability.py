"""Why the figures of several audits may differ for a reason other than their mechanisms."""

from collections.abc import Iterator, Mapping

from dvpf.attacks.preconditions import about_training_rows
from dvpf.audit.record import Record
from dvpf.audit.results import Audit
from dvpf.errors import listing

Audits = Mapping[str, Audit]  # by the name under which each is shown


def _pair_lists(record: Record) -> list[str]:
    return [one.sha256 for one in record.inputs if one.holds == "pairs"]


def _are_alike(first: Record, second: Record, part: str) -> bool:
    one = first.parts[part]
    other = second.parts[part]
    shared_labels = one.label_hashes.keys() & other.label_hashes.keys()
    return (
        (one.rows_hash, one.people_hash) == (other.rows_hash, other.people_hash)
        and all(one.label_hashes[name] == other.label_hashes[name] for name in shared_labels)
        and (part != "protocol" or _pair_lists(first) == _pair_lists(second))
    )


def _hashes_of_raw_rows(audit: Audit) -> Record | None:
    return audit.record if audit.raw else None


def _differing_parts(first: Audit, second: Audit) -> list[str]:
    """A part that only one has merely adds figures, unless attackers learnt from it."""
    records = [_hashes_of_raw_rows(audit) for audit in (first, second)]
    found = []
    for part in first.data.rows | second.data.rows:
        counts = [audit.data.rows.get(part) for audit in (first, second)]
        if None in counts and part != "unlabelled":
            continue
        if counts[0] != counts[1] or (records[0] and records[1] and not _are_alike(records[0], records[1], part)):
            found.append(part)
    return found


def row_warnings(audits: Audits) -> Iterator[str]:
    """Nothing, only if all are shown to be measured on the same rows."""
    named = list(audits.items())
    for number, (name, audit) in enumerate(named):
        for earlier_name, earlier in named[:number]:
            if parts := _differing_parts(earlier, audit):
                yield (
                    f"{earlier_name!r} and {name!r} were not measured on the same rows: the vectors, labels or people "
                    f"differ in the {' rows and the '.join(parts)} rows. Audit both with the same data and --seed."
                )
                break
    for name, audit in named:
        if audit.record is None:
            yield f"{name!r} has no hashes of its rows, so it may not be measured on the same rows. Audit it again."
        elif audit.raw is None:
            yield (
                f"{name!r} was given releases alone, so it may not be measured on the same rows, and its attackers "
                "were weaker for want of the raw ones. Audit it again with --funnel or --released."
            )


def have_same_rows(audits: Audits) -> bool:
    return not any(row_warnings(audits))


def method_warnings(audits: Audits) -> Iterator[str]:
    versions = {audit.record.version for audit in audits.values() if audit.record}
    if len(versions) > 1:
        yield f"These audits were made by the versions {listing(sorted(versions))} of dvpf, whose attackers may differ."
    for attribute in dict.fromkeys(name for audit in audits.values() for name in audit.final.attacked):
        if lacking := [name for name, audit in audits.items() if attribute not in audit.final.attacked]:
            yield f"{attribute!r} was not named in {listing(lacking)}. It may leak there."
    for name, audit in audits.items():
        for doubt in audit.funnel.doubts if audit.funnel else ():
            yield f"{name!r}: {doubt}"
        seen = audit.data.seen_in_training or {}
        if any(any(about_training_rows(share, part)) for part, share in seen.items()):
            yield f"{name!r} was measured on rows that trained it, which it hides better than new ones."
