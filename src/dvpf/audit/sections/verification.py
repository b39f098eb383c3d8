"""How well the vectors still match one person's records, and find a person among many."""

from collections.abc import Iterator, Mapping
from typing import Annotated

from pydantic import BeforeValidator

from dvpf.attacks.limits import judge_floor, qualified, undecided, unmeasured, worst_of
from dvpf.attacks.preconditions import UnmetPrecondition, roughly
from dvpf.attacks.results import Check
from dvpf.audit.measurements import Measurements, Utility, VerificationRates
from dvpf.audit.preconditions import about_rows
from dvpf.audit.section import COST_TO_UTILITY, SHARE, FigureSource, Limit, Section, SectionResults, one_in, with_raw
from dvpf.audit.vectors import AuditedVectors
from dvpf.audit.verification import (
    FALSE_ALARMS,
    FALSE_MATCH_RATES,
    verify_identities,
    verify_protocol,
    with_group_errors,
)

_HEADLINE_RATES = ("1e-3", "1e-4", "1e-5")
_FALSE_MATCHES_FOR_A_BOUND = 3  # with fewer expected, even the strictest threshold may let more through
_PAIRED_PEOPLE = "people with several rows"


def _measure(vectors: AuditedVectors, found: Measurements) -> Utility:
    data = vectors.data
    utility = found.utility
    identities = data.parts["verification"].identities if "verification" in data.parts else None
    if identities is not None:
        z = vectors.features["verification"]
        scored = verify_identities(z, identities, vectors.compare)
        scored = with_group_errors(scored, z, identities, data.subgroups("verification"), vectors.compare)
        utility = utility.replace(verification=scored)
    if data.protocol is not None:
        utility = utility.replace(protocol=verify_protocol(vectors.features["protocol"], data.protocol, vectors.blocks))
    return utility


def _shown_rates(scored: VerificationRates) -> list[str]:
    """Return the usual false match rate, and the strictest that the pairs allow."""
    measured = [fmr for fmr in _HEADLINE_RATES if scored.at_fmr[fmr].tmr is not None]
    if measured:
        return list(dict.fromkeys([measured[0], measured[-1]]))
    return [scored.usual_rate] if scored.usual_rate else []


def matching_headlines(found: Utility) -> dict[str, float]:
    rows = {}
    for scored in found.scored_pairs().values():
        for fmr in _shown_rates(scored):
            rows[f"TMR at FMR {fmr} ({scored.protocol})"] = scored.at_fmr[fmr].tmr or 0.0
        if scored.open_set:
            rows[f"found by a search at {scored.open_set.false_alarms:.0%} false alarms"] = scored.open_set.identified
        if scored.folds:
            rows[f"{scored.folds}-fold accuracy ({scored.protocol})"] = scored.accuracy
    return rows


def matching_sentences(found: Utility, before: Utility | None) -> Iterator[str]:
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


_FloorsByRate = Annotated[dict[str, SHARE], BeforeValidator(_by_measured_rate)]


def _tmr_check(found: SectionResults[Utility], part: str, fmr: str, floor: float) -> Check:
    subject = f"TMR at FMR {fmr}"
    scored = found.final.scored_pairs()[part]
    point = scored.at_fmr[fmr]
    if point.tmr is not None and (point.interval or point.tmr < floor):
        unmet = list(about_rows(found.audit, part))
        return judge_floor(subject, point.tmr, floor, point.interval, scored.people, unmet, _PAIRED_PEOPLE)
    lacking = _FALSE_MATCHES_FOR_A_BOUND / float(fmr) - scored.impostor_pairs
    remedy = f"give about {roughly(lacking)} more impostor pairs with --verification"
    if point.tmr is None:
        return unmeasured(subject, remedy)
    unmet = [UnmetPrecondition("too few impostor pairs set its threshold", remedy)]
    return undecided(subject, f"is {point.tmr:.1%}", unmet)


def _tmr_checks(found: SectionResults[Utility], floors: Mapping[str, float]) -> Iterator[Check]:
    pairs = found.final.scored_pairs()
    for fmr, floor in floors.items():
        if not pairs:
            yield unmeasured(f"TMR at FMR {fmr}", "give rows with identities as --verification")
            continue
        checks = {part: _tmr_check(found, part, fmr, floor) for part in pairs}
        # A standard list of pairs cannot grow, so it counts only at the rates that it is long enough for.
        able = [part for part in pairs if pairs[part].at_fmr[fmr].interval or checks[part].outcome == "over"]
        yield worst_of([qualified(checks[part], f"({pairs[part].protocol})") for part in able or pairs])


def _open_set_checks(found: SectionResults[Utility], floor: float) -> Iterator[Check]:
    subject = "open-set identification"
    search = found.final.verification.open_set if found.final.verification else None
    if search is None or (search.interval is None and search.identified >= floor):
        yield unmeasured(subject, f"give {_FALSE_MATCHES_FOR_A_BOUND / FALSE_ALARMS:.0f} rows with identities or more")
    else:
        unmet = about_rows(found.audit, "verification")
        yield judge_floor(subject, search.identified, floor, search.interval, search.people, unmet, _PAIRED_PEOPLE)


def _measured_on(found: SectionResults[Utility]) -> Iterator[FigureSource]:
    for part, scored in found.final.scored_pairs().items():
        yield FigureSource(figures=f"Matching ({scored.protocol})", fitted_on=[], scored_on=part)


VERIFICATION = Section(
    name="verification",
    inside="utility",
    order=130,
    measure=_measure,
    measured_on=_measured_on,
    limits=[
        Limit("utility.tmr", _FloorsByRate, _tmr_checks, COST_TO_UTILITY),
        Limit("utility.open_set", SHARE, _open_set_checks, COST_TO_UTILITY),
    ],
)
