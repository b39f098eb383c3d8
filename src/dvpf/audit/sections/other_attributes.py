"""The label columns that were not named as sensitive, read by the quicker attackers."""

from collections.abc import Iterator

from dvpf.attacks.judging import judge_reading, unmeasured
from dvpf.attacks.results import Check, Reading
from dvpf.audit.facts import Line, not_hidden
from dvpf.audit.section import ABOVE_CHANCE, Found, Limit, Section
from dvpf.audit.wording import GIVE_DATA

ByColumn = dict[str, Reading]


def _lines(found: Found[ByColumn]) -> Iterator[Line]:
    readings = [
        f"{name} is read at {reading.strongest:.1%} (guessing {reading.chance:.1%})"
        for name, reading in found.final.items()
    ]
    text = f"{'; '.join(readings)}." if readings else "None was measured. Assume that they can be read."
    yield not_hidden("Attributes that were not named.", text)


def _checks(found: Found[ByColumn], limit: float) -> list[Check]:
    checks = [judge_reading(name, reading, limit) for name, reading in found.final.items()]
    return checks or [unmeasured("any other attribute", GIVE_DATA)]


SECTION = Section[ByColumn](
    name="other_attributes",
    order=80,
    line_order=45,
    result=ByColumn,
    unmeasured={},
    is_slow=True,
    measure=lambda side: {name: side.side_reading(name) for name in side.data.others},
    lines=_lines,
    limits=[Limit("leakage.other_attributes", ABOVE_CHANCE, _checks, "attributes that were not named")],
)
