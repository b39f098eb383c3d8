"""Several named attributes attacked as one, since a combination can leak where each part does not."""

from collections.abc import Iterator

from dvpf.attacks.limits import FEWER_COMBINATIONS, combinations_of, judge_attack, judge_combination, unmeasured
from dvpf.attacks.results import Check, Headline
from dvpf.audit.evidence import Side
from dvpf.audit.measurements import Line
from dvpf.audit.preconditions import about_attack
from dvpf.audit.section import ABOVE_CHANCE, Limit, Section, SectionResults
from dvpf.audit.sections import leakage
from dvpf.audit.wording import CLEAR_LEAK, score_sentence

ByCombination = dict[str, Headline]


def _measure(side: Side) -> ByCombination:
    if len(side.attributes) < 2:
        return {}
    found = {name: side.campaigns.partial_headline(side.vectors, name) for name in side.data.joint}
    return {name: headline for name, headline in found.items() if headline}


def _lines(found: SectionResults[ByCombination]) -> Iterator[Line]:
    for name, headline in found.final.items():
        if headline.interval[0] > headline.chance and judge_attack(name, headline, CLEAR_LEAK).outcome == "over":
            title = f"An attacker can read {name} together."
            yield Line(level="clear", topic="hidden", title=title, text=score_sentence(headline))


def _checks(found: SectionResults[ByCombination], limit: float) -> Iterator[Check]:
    raw = found.before or {}
    for name in combinations_of(list(found.by(leakage.SECTION).final)):
        if name in found.final:
            yield judge_combination(name, found.final[name], limit, raw.get(name), about_attack(found))
        else:
            yield unmeasured(name, FEWER_COMBINATIONS)


SECTION = Section[ByCombination](
    name="joint",
    order=30,
    result=ByCombination,
    unmeasured={},
    measure=_measure,
    lines=_lines,
    limits=[Limit("leakage.headline", ABOVE_CHANCE, _checks)],
)
