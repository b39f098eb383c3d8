"""How well the vectors still match one person's records, and find a person among many."""

from collections.abc import Iterator, Mapping
from typing import Annotated

from pydantic import BeforeValidator

from dvpf.attacks.limits import judge_floor, qualified, undecided, unmeasured, worst_of
from dvpf.attacks.preconditions import UnmetPrecondition, roughly
from dvpf.attacks.results import Check, Result
from dvpf.audit.evidence import Side
from dvpf.audit.measurements import GroupErrors, VerificationRates
from dvpf.audit.preconditions import about_rows
from dvpf.audit.record import FigureSource
from dvpf.audit.section import SHARE, Limit, Section, SectionResults
from dvpf.audit.verification import (
    FALSE_ALARMS,
    FALSE_MATCH_RATES,
    verify_identities,
    verify_protocol,
    with_group_errors,
)
from dvpf.audit.wording import COST_TO_UTILITY, one_in, with_raw

_HEADLINE_RATES = ("1e-3", "1e-4", "1e-5")
_FALSE_MATCHES_FOR_A_BOUND = 3  # with fewer expected, even the strictest threshold may let more through
_PAIRED_PEOPLE = "people with several rows"


class Verified(Result):
    verification: VerificationRates | None = None  # of all pairs of rows with identities
    protocol: VerificationRates | None = None  # of a standard list of pairs

    def scored_pairs(self) -> dict[str, VerificationRates]:
        both = {"verification": self.verification, "protocol": self.protocol}
        return {key: scored for key, scored in both.items() if scored}

    def group_errors(self) -> dict[str, dict[str, GroupErrors]]:
        return (self.verification.groups if self.verification else None) or {}


def _measure(side: Side) -> Verified:
    data = side.data
    features = side.vectors.features
    compare = side.vectors.compare
    found = {}
    identities = data.parts["verification"].identities if "verification" in features else None
    if identities is not None:
        z = features["verification"]
        scored = verify_identities(z, identities, compare)
        found["verification"] = with_group_errors(scored, z, identities, data.subgroups("verification"), compare)
    if data.protocol is not None:
        found["protocol"] = verify_protocol(features["protocol"], data.protocol, side.vectors.blocks)
    return Verified(**found)


def _shown_rates(scored: VerificationRates) -> list[str]:
    """The usual false match rate, and the strictest that the pairs allow."""
    measured = [fmr for fmr in _HEADLINE_RATES if scored.at_fmr[fmr].tmr is not None]
    if measured:
        return list(dict.fromkeys([measured[0], measured[-1]]))
    return [scored.usual_rate] if scored.usual_rate else []


def headlines(found: Verified) -> dict[str, float]:
    rows = {}
    for scored in found.scored_pairs().values():
        for fmr in _shown_rates(scored):
            rows[f"TMR at FMR {fmr} ({scored.protocol})"] = scored.at_fmr[fmr].tmr or 0.0
        if scored.open_set:
            rows[f"found by a search at {scored.open_set.false_alarms:.0%} false alarms"] = scored.open_set.identified
        if scored.folds:
            rows[f"{scored.folds}-fold accuracy ({scored.protocol})"] = scored.accuracy
    return rows


def sentences(found: Verified, before: Verified | None) -> Iterator[str]:
    pairs = found.scored_pairs()
    if not pairs:
        return
    key = max(pairs, key=lambda key: pairs[key].impostor_pairs)
    scored = pairs[key]
    raw = before.scored_pairs()[key] if before else None
    rates = [
        f"{with_raw(scored.at_fmr[fmr].tmr, raw.at_fmr[fmr].tmr if raw else None)} at {one_in(float(fmr))}"
        for fmr in _shown_rates(scored)
    ]
    if rates:
        yield (
            "The true match rate (TMR) is how often two records of one person are accepted; the false match rate "
            f"(FMR) is how often those of two people are. TMR is {' and '.join(rates)} false matches."
        )
    if search := scored.open_set:
        identified = with_raw(search.identified, raw.open_set.identified if raw and raw.open_set else None)
        yield (
            f"A search among {search.gallery:,} people finds the right one {identified} of the time, when "
            f"{search.false_alarms:.0%} of strangers raise a false alarm."
        )


def _as_rate(key: object) -> float:
    try:
        return float(str(key))
    except ValueError:
        return 0


def _by_measured_rate(floors: object) -> dict[str, object]:
    rates = {float(rate): rate for rate in FALSE_MATCH_RATES}
    if not isinstance(floors, Mapping) or not all(_as_rate(rate) in rates for rate in floors):
        raise ValueError(f"must give floors by false match rate, among {', '.join(FALSE_MATCH_RATES)}")
    by_rate = {rates[_as_rate(rate)]: floor for rate, floor in floors.items()}
    if len(by_rate) < len(floors):
        raise ValueError("must not state the floor at one false match rate twice")
    return by_rate


def _tmr_check(found: SectionResults[Verified], part: str, fmr: str, floor: float) -> Check:
    subject = f"TMR at FMR {fmr}"
    scored = found.final.scored_pairs()[part]
    point = scored.at_fmr[fmr]
    if point.tmr is not None and (point.interval or point.tmr < floor):
        unmet = about_rows(found, part)
        who = _PAIRED_PEOPLE
        return judge_floor(subject, point.tmr, floor, point.interval, people=scored.people, who=who, unmet=unmet)
    lacking = _FALSE_MATCHES_FOR_A_BOUND / float(fmr) - scored.impostor_pairs
    remedy = f"give about {roughly(lacking)} more impostor pairs with --verification"
    if point.tmr is None:
        return unmeasured(subject, remedy)
    return undecided(
        subject, f"is {point.tmr:.1%}", [UnmetPrecondition("too few impostor pairs set its threshold", remedy)]
    )


def _tmr_checks(found: SectionResults[Verified], floors: Mapping[str, float]) -> Iterator[Check]:
    pairs = found.final.scored_pairs()
    for fmr, floor in floors.items():
        if not pairs:
            yield unmeasured(f"TMR at FMR {fmr}", "give rows with identities as --verification")
            continue
        checks = {part: _tmr_check(found, part, fmr, floor) for part in pairs}
        # A standard list of pairs cannot grow, so it counts only at the rates that it is long enough for.
        able = [part for part in pairs if pairs[part].at_fmr[fmr].interval or checks[part].outcome == "over"]
        yield worst_of([qualified(checks[part], f"({pairs[part].protocol})") for part in able or pairs])


def _open_set_checks(found: SectionResults[Verified], floor: float) -> Iterator[Check]:
    subject = "open-set identification"
    search = found.final.verification.open_set if found.final.verification else None
    if search is None or (search.interval is None and search.identified >= floor):
        yield unmeasured(subject, f"give {_FALSE_MATCHES_FOR_A_BOUND / FALSE_ALARMS:.0f} rows with identities or more")
        return
    unmet = about_rows(found, "verification")
    who = _PAIRED_PEOPLE
    yield judge_floor(subject, search.identified, floor, search.interval, people=search.people, who=who, unmet=unmet)


def _measured_on(found: SectionResults[Verified]) -> Iterator[FigureSource]:
    for part, scored in found.final.scored_pairs().items():
        yield FigureSource(figures=f"Matching ({scored.protocol})", fitted_on=[], scored_on=part)


SECTION = Section[Verified](
    name="verification",
    inside="utility",
    order=130,
    result=Verified,
    measure=_measure,
    measured_on=_measured_on,
    limits=[
        Limit(
            "utility.tmr", Annotated[dict[str, SHARE], BeforeValidator(_by_measured_rate)], _tmr_checks, COST_TO_UTILITY
        ),
        Limit("utility.open_set", SHARE, _open_set_checks, COST_TO_UTILITY),
    ],
)
