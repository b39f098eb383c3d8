"""The label columns that were not named as sensitive, read by the quicker attackers."""

from collections.abc import Iterator

from dvpf.attacks.limits import judge_attack, unmeasured
from dvpf.attacks.results import AttackResult, Check
from dvpf.audit.evidence import Side
from dvpf.audit.measurements import Line, not_hidden
from dvpf.audit.preconditions import about_attack
from dvpf.audit.section import ABOVE_CHANCE, Limit, Section, SectionResults
from dvpf.data.labels import MISSING
from dvpf.errors import listing

ByColumn = dict[str, AttackResult]


def _read(side: Side, name: str) -> AttackResult | None:
    """Rows in which the column is blank are left out."""
    sides = [side.data.parts[part].labels[name].codes for part in ("attack", "test")]
    if all(MISSING not in codes and codes.min() < codes.max() for codes in sides):
        return side.side_reading(name)
    found = side.campaigns.partial_headline(side.vectors, name)
    return found and AttackResult(**found.model_dump(include=set(AttackResult.model_fields)))


def _measure(side: Side) -> ByColumn:
    readings = {name: _read(side, name) for name in side.data.others}
    return {name: reading for name, reading in readings.items() if reading}


def _lines(found: SectionResults[ByColumn]) -> Iterator[Line]:
    readings = [
        f"{name} is read at {reading.strongest:.1%} (guessing {reading.chance:.1%})"
        for name, reading in found.final.items()
    ]
    text = f"{'; '.join(readings)}." if readings else "None was measured. Assume that they can be read."
    if found.data.skipped_columns:
        text += f" These columns were skipped: {listing(found.data.skipped_columns)}."
    yield not_hidden("Attributes that were not named.", text)


def _checks(found: SectionResults[ByColumn], limit: float) -> list[Check]:
    raw = found.before or {}
    checks = []
    for name in found.data.other_columns:
        if reading := found.final.get(name):
            checks.append(judge_attack(name, reading, limit, raw.get(name), about_attack(found, reading.attack_rows)))
        else:
            checks.append(unmeasured(name, "give it in both the attack and the test rows, and leave out --quick"))
    for name, why in found.data.skipped_columns.items():
        checks.append(unmeasured(name, f"name it with --sensitive or drop it, as {why}"))
    return checks or [unmeasured("any other attribute", "give rows with further label columns")]


SECTION = Section[ByColumn](
    name="other_attributes",
    order=80,
    line_order=45,
    result=ByColumn,
    unmeasured={},
    is_slow=True,
    measure=_measure,
    lines=_lines,
    limits=[Limit("leakage.other_attributes", ABOVE_CHANCE, _checks, "attributes that were not named")],
)
