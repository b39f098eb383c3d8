"""Labels beside the named attributes, read by the quicker attackers: their combinations, and the other columns."""

from collections.abc import Iterator

from dvpf.attacks import limits
from dvpf.attacks.results import AttackResult, Check, Headline
from dvpf.audit.measurements import Measurements
from dvpf.audit.preconditions import about_attack
from dvpf.audit.section import CLEAR_LEAK, Limit, Line, Section, SectionResults, not_hidden
from dvpf.audit.sections.leakage import score_sentence
from dvpf.audit.vectors import AuditedVectors
from dvpf.data.labels import MISSING
from dvpf.errors import listing

ByCombination = SectionResults[dict[str, Headline]]
ByColumn = SectionResults[dict[str, AttackResult]]


def _measure_joint(vectors: AuditedVectors, found: Measurements) -> dict[str, Headline]:
    names = vectors.data.joint if len(found.leakage) > 1 else []
    return {name: headline for name in names if (headline := vectors.partial_headline(name))}


def _joint_lines(found: ByCombination) -> Iterator[Line]:
    for name, headline in found.final.items():
        if headline.interval[0] > headline.chance and limits.judge_attack(name, headline, CLEAR_LEAK).outcome == "over":
            title = f"An attacker can read {name} together."
            yield Line(level="clear", topic="hidden", title=title, text=score_sentence(headline))


def _joint_checks(found: ByCombination, limit: float) -> Iterator[Check]:
    raw = found.before or {}
    for name in limits.combinations_of(list(found.audit.final.leakage)):
        if name in found.final:
            yield limits.judge_combination(name, found.final[name], limit, raw.get(name), about_attack(found.audit))
        else:
            yield limits.unmeasured(name, limits.FEWER_COMBINATIONS)


def _measure_others(vectors: AuditedVectors, found: Measurements) -> dict[str, AttackResult]:
    results = {}
    for name in vectors.data.others:
        sides = [rows.labels[name].codes for rows in (vectors.data.attack, vectors.data.test)]
        if all(MISSING not in codes and codes.min() < codes.max() for codes in sides):
            results[name] = vectors.side_attack(name, vectors.views)
        elif headline := vectors.partial_headline(name):  # without the rows in which the column is blank
            results[name] = AttackResult(**headline.without_details())
    return results


def _other_lines(found: ByColumn) -> Iterator[Line]:
    scores = [f"{name} is read at {one.strongest:.1%} (guessing {one.chance:.1%})" for name, one in found.final.items()]
    text = f"{'; '.join(scores)}." if scores else "None was measured. Assume that they can be read."
    if skipped := found.audit.data.skipped_columns:
        text += f" These columns were skipped: {listing(skipped)}."
    yield not_hidden("Attributes that were not named.", text)


def _other_checks(found: ByColumn, limit: float) -> Iterator[Check]:
    data = found.audit.data
    raw = found.before or {}
    for name in data.other_columns:
        if result := found.final.get(name):
            yield limits.judge_attack(name, result, limit, raw.get(name), about_attack(found.audit, result.attack_rows))
        else:
            yield limits.unmeasured(name, "give it in both the attack and the test rows, and leave out --quick")
    for name, why in data.skipped_columns.items():
        yield limits.unmeasured(name, f"name it with --sensitive or drop it, as {why}")
    if not data.other_columns and not data.skipped_columns:
        yield limits.unmeasured("any other attribute", "give rows with further label columns")


JOINT = Section(
    name="joint",
    order=30,
    is_by_group=True,
    measure=_measure_joint,
    lines=_joint_lines,
    limits=[Limit("leakage.headline", limits.ABOVE_CHANCE, _joint_checks)],
)
OTHER_ATTRIBUTES = Section(
    name="other_attributes",
    order=80,
    line_order=45,
    is_slow=True,
    is_by_group=True,
    measure=_measure_others,
    lines=_other_lines,
    limits=[Limit("leakage.other_attributes", limits.ABOVE_CHANCE, _other_checks, "attributes that were not named")],
)
