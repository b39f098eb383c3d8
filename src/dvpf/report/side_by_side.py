"""Several audits in one table, and why their figures may differ for a reason other than their mechanisms."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pandas as pd

from dvpf.attacks.preconditions import about_training_rows
from dvpf.audit.measurements import FURTHER_ROWS, Findings, Measurements
from dvpf.audit.preconditions import about_attackers_of_enrolled
from dvpf.audit.stored import Record, StoredAudit
from dvpf.errors import listing

COMPARISON_PAGE = "comparison.html"
_NOT_MEASURED = "n/a"

Audits = Mapping[str, StoredAudit]  # by the name under which each is shown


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


def _differing_parts(first: StoredAudit, second: StoredAudit) -> list[str]:
    """List the parts whose rows differ. One that only one audit has counts only if attackers learnt from it."""
    records = [audit.record if audit.raw else None for audit in (first, second)]
    found = []
    for part in first.data.rows | second.data.rows:
        counts = [audit.data.rows.get(part) for audit in (first, second)]
        if None in counts and part not in FURTHER_ROWS:
            continue
        if counts[0] != counts[1] or (records[0] and records[1] and not _are_alike(records[0], records[1], part)):
            found.append(part)
    return found


def row_warnings(audits: Audits) -> Iterator[str]:
    """Warn unless all the audits are shown to be measured on the same rows."""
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


def _attributes(audit: StoredAudit) -> list[str]:
    guessers = audit.data.model_labelled
    return [guessers[name].attribute if name in guessers else name for name in audit.final.attacked]


def method_warnings(audits: Audits) -> Iterator[str]:
    versions = {audit.record.version for audit in audits.values() if audit.record}
    if len(versions) > 1:
        yield f"These audits were made by the versions {listing(sorted(versions))} of dvpf, whose attackers may differ."
    attacked = {name: _attributes(audit) for name, audit in audits.items() if audit.groups}
    for attribute in dict.fromkeys(name for names in attacked.values() for name in names):
        if lacking := [name for name, names in attacked.items() if attribute not in names]:
            yield f"{attribute!r} was not named in {listing(lacking)}. It may leak there."
    for name, audit in audits.items():
        if not audit.groups:
            yield f"{name!r} did not measure leakage. Anything may leak there."
        for figure, guesser in audit.data.model_labelled.items():
            yield (
                f"{name!r} scored {figure} against guesses, which were right on {guesser.accuracy:.1%} of held-out "
                "reference rows. True labels often give more, so read its interval."
            )
        for unmet in about_attackers_of_enrolled(audit.groups["enrolled"]) if "enrolled" in audit.groups else ():
            yield f"{name!r} may understate the leakage of enrolled people: {unmet.finding}."
        for doubt in audit.funnel.doubts if audit.funnel else ():
            yield f"{name!r}: {doubt}"
        seen = audit.data.seen_in_training or {}
        if any(any(about_training_rows(share, part)) for part, share in seen.items()):
            yield f"{name!r} was measured on rows that trained it, which it hides better than new ones."


@dataclass(frozen=True)
class Share:
    value: float
    chance: float | None = None
    interval: tuple[float, float] | None = None

    def __str__(self) -> str:
        return f"{self.value:.{self._digits}%}"

    @property
    def _digits(self) -> int:
        return 2 if 0 < self.value < 0.01 else 1

    @property
    def ends(self) -> str:
        return " to ".join(f"{100 * end:.{self._digits}f}" for end in self.interval or ())


def with_both_groups(audit: Findings, side: str) -> Measurements:
    """Return a side's results, with the leakage of any enrolled rows under names of its own."""
    leakage = {
        findings.whose(name) if group == "enrolled" else name: found
        for group, findings in audit.groups.items()
        for name, found in findings.sides[side].leakage.items()
    }
    return audit.sides[side].replace(leakage=leakage)


def final_sides(audits: Audits) -> dict[str, Measurements]:
    return {name: with_both_groups(audit, list(audit.sides)[-1]) for name, audit in audits.items()}


def headline_leakage(side: Measurements) -> dict[str, Share]:
    titles = {f"{name}: strongest attacker": found for name, found in side.leakage.items()}
    linked = {f"{name}: linked, TMR at FMR 1e-3": found for name, found in side.linkage.items()}
    return {title: Share(one.strongest, one.chance, one.interval) for title, one in (titles | linked).items()}


def _further_leakage(side: Measurements) -> Iterator[tuple[str, Share]]:
    for name, found in side.leakage.items():
        readings = {"on strangers alone": found.strangers, **found.better_placed()}
        yield from ((f"{name}: {way}", Share(one.strongest, one.chance)) for way, one in readings.items() if one)
    for name, other in side.other_attributes.items():
        yield f"{name}: not named, by the quicker attackers", Share(other.strongest, other.chance)


def utility(side: Measurements) -> dict[str, Share]:
    return {title: Share(value) for title, value in side.utility.headlines(always_neighbours=True).items()}


def _worst_groups(side: Measurements) -> Iterator[tuple[str, Share]]:
    for column, groups in side.utility.group_errors().items():
        if len(groups) > 1:
            yield f"false rejects in the worst group by {column}", Share(max(one.fnmr for one in groups.values()))


def _figures(sides: list[Measurements]) -> dict[str, list[Share | None]]:
    """Return each side's figure, by title."""
    found: dict[str, list[Share | None]] = {}
    for read in (headline_leakage, _further_leakage, utility, _worst_groups):
        shares = [dict(read(side)) for side in sides]
        found |= {title: [own.get(title) for own in shares] for one in shares for title in one}
    return found


def _facts(audit: StoredAudit) -> dict[str, str | int]:
    gate = audit.gate.word if audit.gate else "none"
    return {"width": audit.final.width, "gate": gate, "warnings": len(audit.warnings)}


def shared_raw(audits: Audits) -> Measurements | None:
    """Return the raw rows' figures, from the audit that has most, if all are known to have the same rows."""
    measured = [with_both_groups(audit, "raw") for audit in audits.values() if audit.before and have_same_rows(audits)]
    return max(measured, key=lambda side: len(_figures([side])), default=None)


def table_rows(audits: Audits) -> list[list[str]]:
    """Return a header, and then one row for each figure."""
    raw = shared_raw(audits)
    before = [raw] if raw else []
    rows = [["", *("raw" for _ in before), *audits, "chance"]]
    for title, shares in _figures([*before, *final_sides(audits).values()]).items():
        chances = dict.fromkeys(f"{one.chance:.1%}" for one in shares if one and one.chance is not None)
        rows.append([title, *(str(one or _NOT_MEASURED) for one in shares), " or ".join(chances)])
        if any(one and one.interval for one in shares):
            rows.append(["its 95% interval", *(one.ends if one else "" for one in shares), ""])
    facts = [_facts(audit) for audit in audits.values()]
    for title in facts[0]:
        of_raw = (str(side.width) if title == "width" else "" for side in before)
        rows.append([title, *of_raw, *(str(one[title]) for one in facts), ""])
    return rows


def as_frame(audits: Audits) -> pd.DataFrame:
    figures = _figures(list(final_sides(audits).values()))
    values = pd.DataFrame({title: [one and one.value for one in shares] for title, shares in figures.items()})
    facts = pd.DataFrame([_facts(audit) for audit in audits.values()])
    return pd.concat([pd.Series(list(audits), name="audit"), values, facts], axis=1)
