"""Several audits in one table, with a column for each."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from dvpf.audit.comparability import Audits, have_same_rows
from dvpf.audit.results import Audit, Measurements
from dvpf.audit.sections import other_attributes, similarity

COMPARISON_PAGE = "comparison.html"
_NOT_MEASURED = "n/a"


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


def headline_leakage(side: Measurements) -> dict[str, Share]:
    titles = {f"{name}: strongest attacker": found for name, found in side.leakage.items()}
    linked = {f"{name}: linked, TMR at FMR 1e-3": found for name, found in side.linkage.items()}
    return {title: Share(one.strongest, one.chance, one.interval) for title, one in (titles | linked).items()}


def _further_leakage(side: Measurements) -> Iterator[tuple[str, Share]]:
    for name, found in side.leakage.items():
        readings = {"on strangers alone": found.strangers, **found.better_placed()}
        yield from ((f"{name}: {way}", Share(one.strongest, one.chance)) for way, one in readings.items() if one)
    for name, other in other_attributes.SECTION.of(side).items():
        yield f"{name}: not named, by the quicker attackers", Share(other.strongest, other.chance)


def utility(side: Measurements) -> dict[str, Share]:
    """The most telling figure comes first."""
    found = side.utility.headlines() | similarity.headlines(side.utility)
    return {title: Share(value) for title, value in found.items()}


def _worst_groups(side: Measurements) -> Iterator[tuple[str, Share]]:
    for column, groups in side.utility.group_errors().items():
        if len(groups) > 1:
            yield f"false rejects in the worst group by {column}", Share(max(one.fnmr for one in groups.values()))


def _figures(sides: list[Measurements]) -> dict[str, list[Share | None]]:
    """By title, each side's figure."""
    found: dict[str, list[Share | None]] = {}
    for read in (headline_leakage, _further_leakage, utility, _worst_groups):
        shares = [dict(read(side)) for side in sides]
        found |= {title: [own.get(title) for own in shares] for one in shares for title in one}
    return found


def _facts(audit: Audit) -> dict[str, str | int]:
    return {
        "width": audit.final.width,
        "gate": audit.gate.word if audit.gate else "none",
        "warnings": len(audit.warnings),
    }


def shared_raw(audits: Audits) -> Measurements | None:
    """The raw rows' figures, if the audits are known to have the same rows. Those of the audit that has most."""
    measured = [audit.before for audit in audits.values() if audit.before and have_same_rows(audits)]
    return max(measured, key=lambda side: len(_figures([side])), default=None)


def table_rows(audits: Audits) -> list[list[str]]:
    """A header, and then one row for each figure."""
    raw = shared_raw(audits)
    before = [raw] if raw else []
    rows = [["", *("raw" for _ in before), *audits, "chance"]]
    for title, shares in _figures([*before, *(audit.final for audit in audits.values())]).items():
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
    figures = _figures([audit.final for audit in audits.values()])
    values = pd.DataFrame({title: [one and one.value for one in shares] for title, shares in figures.items()})
    facts = pd.DataFrame([_facts(audit) for audit in audits.values()])
    return pd.concat([pd.Series(list(audits), name="audit"), values, facts], axis=1)
