"""Who bears the errors: false rejects and false matches in each group, at one threshold for all."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field

from dvpf.attacks.blocks import joined
from dvpf.attacks.limits import SHARE, Estimate, judge, qualified, unmeasured
from dvpf.attacks.preconditions import UnmetPrecondition
from dvpf.attacks.results import Check
from dvpf.audit.data import MOST_SUBGROUPS
from dvpf.audit.measurements import FalseMatchesByGroup, Measurements, Utility
from dvpf.audit.preconditions import about_rows, about_skipped_columns
from dvpf.audit.rates import FalseMatches, GroupErrors, VerificationRates
from dvpf.audit.section import FigureSource, Limit, Line, Section, SectionResults, one_in, with_raw
from dvpf.audit.vectors import AuditedVectors
from dvpf.audit.verification import PairCounts, pairs_by_class
from dvpf.data.labels import Labels
from dvpf.data.splits import subsample
from dvpf.errors import listing
from dvpf.statistics.intervals import widest_difference
from dvpf.statistics.matching import Compare, all_pairs, score_blocks, seem_one_person

_GAPS = "gaps between groups"
_NEARLY_ALL = 0.9
_MOST_ROWS = 5000
_NOMINAL_FMR = "1e-3"
_LEAST_FALSE_MATCHES = 30


def _estimate(groups: Sequence[FalseMatches], value: float, interval: tuple[float, float], **scale: Any) -> Estimate:
    people = sum(group.people for group in groups)
    return Estimate(value, interval, people=people, who="people across the groups", is_share=False, **scale)


def _judge_gap(subject: str, groups: Sequence[GroupErrors], widest: float, unmet: list[UnmetPrecondition]) -> Check:
    """Judge the widest difference between the groups' false reject rates."""
    rates = np.array([group.fnmr for group in groups])
    interval = widest_difference(rates, np.array([group.fnmr_interval for group in groups]))
    found = _estimate(
        groups, float(np.ptp(rates)), interval, best=0, worst=1, show=lambda gap: f"{100 * gap:.1f} points"
    )
    return judge(subject, found, widest, unmet)


def _judge_ratio(subject: str, groups: Sequence[FalseMatches], highest: float, unmet: list[UnmetPrecondition]) -> Check:
    """Judge the highest ratio of the groups' false match rates. A group with none leaves it without an upper bound."""
    intervals = np.array([group.fmr_interval for group in groups])
    rates = np.array([group.fmr for group in groups])
    if rates.min() > 0:
        value = rates.max() / rates.min()
        low, high = np.exp(widest_difference(np.log(rates), np.log(intervals)))
    else:
        low = max(intervals[:, 0].max() / intervals[:, 1].min(), 1)
        value = low
        high = math.inf
    verb = "is" if math.isfinite(high) else "is at least"
    found = _estimate(groups, value, (low, high), best=1, worst=math.inf, verb=verb, show="{:.1f}".format)
    return judge(subject, found, highest, unmet)


def _likely_repeats(white: torch.Tensor, compare: Compare) -> np.ndarray:
    """Mark the whitened rows that probably show the same person as an earlier row."""
    closest = joined(
        (block.tril(start - 1).amax(1) for start, block in score_blocks(white, white, compare)), len(white)
    )
    return seem_one_person(closest, white.shape[1]).numpy()


def _among_test_rows(vectors: AuditedVectors, scored: VerificationRates | None) -> FalseMatchesByGroup | None:
    """Count false matches among the test rows: of different people, unless identities or raw vectors say otherwise."""
    raw = vectors.raw
    # Whitening would mix the blocks of rows that were given blinded.
    raw_white = torch.as_tensor(raw.features["test"]) if raw.blocks else raw.views.white[1].cpu()
    rows = subsample(len(raw_white), _MOST_ROWS, 0)
    rows = rows[~_likely_repeats(raw_white[rows], raw.compare)]
    z = vectors.features["test"][rows]
    people = vectors.data.test.groups[rows]
    if len(np.unique(people)) ** 2 / 2 * float(_NOMINAL_FMR) < _LEAST_FALSE_MATCHES:
        return None
    deployed = None if scored is None or scored.compares_templates else scored.at_fmr[_NOMINAL_FMR].threshold
    threshold = deployed
    if threshold is None:
        threshold = all_pairs(z, people, compare=vectors.compare).threshold_at(float(_NOMINAL_FMR))
    groups = {}
    for column, labels in vectors.data.subgroups("test").items():
        counts = pairs_by_class(z, people, Labels(labels.classes, labels.codes[rows]), threshold, vectors.compare)
        groups[column] = {name: one.false_matches() for name, one in counts.items()}
    return FalseMatchesByGroup(
        threshold=threshold,
        set_on="test" if deployed is None else "verification",
        nominal_fmr=_NOMINAL_FMR,
        overall=PairCounts(z, people, threshold, vectors.compare).false_matches(),
        groups=groups,
    )


def _measure(vectors: AuditedVectors, found: Measurements) -> Utility:
    data = vectors.data
    pairs = data.parts.get("verification")
    columns = data.subgroups("test") | (data.subgroups("verification") if pairs else {})
    names = [*data.sensitive, *data.others]
    utility = found.utility.replace(  # a limit covers every group, whether or not it has the rows to be measured
        groups_to_compare={name: columns[name].classes if name in columns else None for name in names},
        unpaired_columns=[name for name in data.others if pairs and not pairs.table.find(name)],
    )
    scored = utility.verification or utility.protocol
    is_for_matching = scored is not None or (data.utility is None and data.hidden_people is None)
    are_paired_already = pairs is not None and pairs.table is data.test.table
    if not is_for_matching or are_paired_already:
        return utility
    return utility.replace(false_matches=_among_test_rows(vectors, scored))


def _false_rejects(found: Utility, raw: Utility | None) -> Iterator[str]:
    if found.verification is None or found.verification.usual_rate is None:
        return
    worst = []
    for column, groups in found.group_errors().items():
        if len(groups) < 2:
            continue
        name = max(groups, key=lambda name: groups[name].fnmr)
        before = raw.group_errors().get(column, {}).get(name) if raw else None
        worst.append(f"{column} {name!r}, at {with_raw(groups[name].fnmr, before.fnmr if before else None)}")
    if worst:
        setting = f"When {one_in(float(found.verification.usual_rate))} impostors gets in"
        yield f"{setting}, the right person is refused most often within {'; '.join(worst)}."


def _false_matches_within(found: Utility) -> dict[tuple[str, str], FalseMatches]:
    """Return them by column and class: among the test rows if that was measured, and otherwise among the pairs."""
    by_column = found.false_matches.groups if found.false_matches else found.group_errors()
    return {(column, name): group for column, groups in by_column.items() for name, group in groups.items()}


def _change(after: FalseMatches, before: FalseMatches) -> str:
    if after.fmr_interval[1] < before.fmr_interval[0]:
        return "That group is better off with the funnel"
    if after.fmr_interval[0] > before.fmr_interval[1]:
        return "That group is worse off with the funnel"
    return "The funnel makes no clear difference to that"


def _false_matches(found: Utility, raw: Utility | None) -> Iterator[str]:
    groups = _false_matches_within(found)
    before = _false_matches_within(raw) if raw else {}
    if len(groups) < 2:
        return
    worst = max(groups, key=lambda key: groups[key].fmr_interval[0])
    if groups[worst].fmr > 0:
        overall = f", against {one_in(found.false_matches.overall.fmr)} overall" if found.false_matches else ""
        yield (
            f"Two different people are mistaken for each other most within {worst[0]} {worst[1]!r}: "
            f"{one_in(groups[worst].fmr)} pairs{overall}."
        )
        if worst in before:
            yield f"{_change(groups[worst], before[worst])}: on raw rows it is {one_in(before[worst].fmr)}."


def _lines(found: SectionResults[Utility]) -> Iterator[Line]:
    sentences = [*_false_rejects(found.final, found.before), *_false_matches(found.final, found.before)]
    if not sentences:
        return
    if not found.final.group_errors():
        sentences.append("Whether some groups are wrongly rejected more often was not measured.")
    yield Line(level="utility", topic="who_pays", title="Who bears the errors.", text=" ".join(sentences))


def _about_groups(
    found: SectionResults[Utility], part: str, column: str, groups: Mapping[str, FalseMatches]
) -> list[UnmetPrecondition]:
    unmet = [*about_rows(found.audit, part), *about_skipped_columns(found.audit)]
    left_out = [name for name in found.final.groups_to_compare.get(column) or () if name not in groups]
    if left_out:
        remedy = f"give {part} rows of a hundred people or more in each group, or merge groups"
        unmet.append(UnmetPrecondition(f"the groups {listing(left_out, 3)} have too few pairs to be measured", remedy))
    return unmet


def _unmeasured_gap(found: SectionResults[Utility], subject: str, column: str, remedy: str) -> Check:
    if found.final.groups_to_compare[column] is None:
        remedy = f"merge its classes into {MOST_SUBGROUPS} or fewer"
    return unmeasured(subject, remedy)


def _false_reject_checks(found: SectionResults[Utility], widest: float) -> Iterator[Check]:
    remedy = "give verification rows with identities in every group, and name the column with --sensitive"
    by_column = found.final.group_errors()
    for column in found.final.groups_to_compare:
        subject = f"the gap in false rejects by {column}"
        groups = by_column.get(column, {})
        if len(groups) > 1:
            unmet = _about_groups(found, "verification", column, groups)
            if min(group.fnmr for group in groups.values()) > _NEARLY_ALL:
                finding = "nearly every genuine pair is rejected, which leaves no room for a gap"
                mend = "check that the identities belong to these rows, in this order"
                unmet.append(UnmetPrecondition(finding, mend))
            check = _judge_gap(subject, list(groups.values()), widest, unmet)
            if check.outcome == "passed" and found.final.unpaired_columns:
                lacking = listing(found.final.unpaired_columns)
                check = check.replace(reason=f"{check.reason}; the verification rows do not show the gap by {lacking}")
            yield check
        elif column not in found.final.unpaired_columns:
            yield _unmeasured_gap(found, subject, column, remedy)


def _false_match_checks(found: SectionResults[Utility], highest: float) -> Iterator[Check]:
    tables: dict[str, Mapping[str, Mapping[str, FalseMatches]]] = {
        "verification": found.final.group_errors(),
        "test": found.final.group_false_matches(),
    }
    for column in found.final.groups_to_compare:
        subject = f"the ratio of false matches by {column}"
        by_part = {part: table[column] for part, table in tables.items() if len(table.get(column, {})) > 1}
        for part, groups in by_part.items():
            check = _judge_ratio(subject, list(groups.values()), highest, _about_groups(found, part, column, groups))
            yield qualified(check, f"among the {part} rows")
        if not by_part:
            yield _unmeasured_gap(found, subject, column, "give several hundred test rows of each group")


def _measured_on(found: SectionResults[Utility]) -> Iterator[FigureSource]:
    if found.final.group_errors():
        yield FigureSource(figures="Errors by group", fitted_on=[], scored_on="verification")
    if by_group := found.final.false_matches:
        set_on = by_group.set_on if by_group.set_on in found.audit.data.rows else "protocol"
        yield FigureSource(figures="False matches among the test rows", fitted_on=[set_on], scored_on="test")


FAIRNESS = Section(
    name="fairness",
    inside="utility",
    order=140,
    measure=_measure,
    lines=_lines,
    measured_on=_measured_on,
    limits=[
        Limit("gaps.false_rejects", SHARE, _false_reject_checks, _GAPS),
        Limit("gaps.false_match_ratio", Annotated[float, Field(ge=1)], _false_match_checks, _GAPS),
    ],
)
