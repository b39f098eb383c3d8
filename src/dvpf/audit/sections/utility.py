"""What the vectors are still good for: matching and search, the label that was to be kept, and X's neighbours."""

from collections.abc import Iterator, Mapping
from typing import Annotated

from pydantic import BeforeValidator

from dvpf.attacks.limits import SHARE, judge_floor, qualified, undecided, unmeasured, worst_of
from dvpf.attacks.preconditions import UnmetPrecondition, roughly
from dvpf.attacks.results import Check
from dvpf.attacks.scoring import strongest
from dvpf.attacks.suite import attack
from dvpf.audit.enrolment import Role
from dvpf.audit.information import posterior_information
from dvpf.audit.measurements import NEIGHBOURS, Measurements, Similarity, TaskUtility, Utility
from dvpf.audit.preconditions import about_rows
from dvpf.audit.rates import VerificationRates
from dvpf.audit.section import FigureSource, Limit, Line, Section, SectionResults, are_released, one_in, with_raw
from dvpf.audit.sections.information import mine_figures
from dvpf.audit.vectors import AuditedVectors
from dvpf.audit.verification import (
    BOTH_FITTED,
    FALSE_ALARMS,
    FALSE_MATCH_RATES,
    FITTED_AND_NEW,
    verify_enrolled,
    verify_identities,
    verify_protocol,
)
from dvpf.errors import listing
from dvpf.statistics.intervals import interval_of_hits
from dvpf.statistics.similarity import neighbours_kept, similarity_correlation

_COST = "the cost to utility"
_FALSE_MATCHES_FOR_A_BOUND = 3  # with fewer expected, even the strictest threshold may let more through
_PAIRED_PEOPLE = "people with several rows"
_CLASSIFIERS = ("linear", "svc", "kernel_ridge", "mlp")
_MOST_NEAR_COPIES = 0.05
_NEW_PHOTOS = "give new photos of enrolled people, with their identities, beside the enrolled rows"


def _measure_matching(vectors: AuditedVectors, found: Measurements) -> Utility:
    data = vectors.data
    utility = found.utility
    identities = data.parts["verification"].identities if "verification" in data.parts else None
    if identities is not None:
        columns = data.subgroups("verification")
        scored = verify_identities(vectors.features["verification"], identities, columns, vectors.compare)
        utility = utility.replace(verification=scored)
    if data.protocol is not None:
        utility = utility.replace(protocol=verify_protocol(vectors.features["protocol"], data.protocol, vectors.blocks))
    if part := data.parts.get("enrolled_pairs"):
        z = vectors.features["enrolled_pairs"]
        scored = verify_enrolled(z, part.groups, part.roles == Role.FITTED, vectors.compare)
        utility = utility.replace(enrolled_pairs=scored)
    return utility


def _lacks_new_photos(found: SectionResults[Utility]) -> bool:
    """Say whether the funnel was fitted on a gallery, and its rows were not matched as they will be in use."""
    scored = found.final.enrolled_pairs
    return bool(found.audit.data.enrolled_rows) and (scored is None or scored.protocol != FITTED_AND_NEW)


def _matching_sentences(found: Utility, before: Utility | None) -> Iterator[str]:
    pairs = found.scored_pairs()
    if not pairs:
        return
    yield (
        "The true match rate (TMR) is how often two records of one person are accepted; the false match rate "
        "(FMR) is how often those of two people are."
    )
    raw = before.scored_pairs() if before else {}
    if enrolled := pairs.pop("enrolled_pairs", None):
        yield from _rate_sentences(f"Between {enrolled.protocol}, TMR", enrolled, raw.get("enrolled_pairs"))
    if pairs:
        key = max(pairs, key=lambda key: pairs[key].impostor_pairs)
        yield from _rate_sentences("Among other people, TMR" if enrolled else "TMR", pairs[key], raw.get(key))


def _rate_sentences(subject: str, scored: VerificationRates, raw: VerificationRates | None) -> Iterator[str]:
    rates = [
        f"{with_raw(scored.at_fmr[fmr].tmr, raw.at_fmr[fmr].tmr if raw else None)} at {one_in(float(fmr))}"
        for fmr in scored.shown_rates
    ]
    if rates:
        yield f"{subject} is {' and '.join(rates)} false matches."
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
        if _lacks_new_photos(found):
            yield unmeasured(f"TMR at FMR {fmr} between {FITTED_AND_NEW}", _NEW_PHOTOS)
        if not pairs:
            yield unmeasured(f"TMR at FMR {fmr}", "give rows with identities as --verification")
            continue
        checks = {part: _tmr_check(found, part, fmr, floor) for part in pairs}
        # A standard list of pairs cannot grow, so it counts only at the rates that it is long enough for.
        able = [part for part in pairs if pairs[part].at_fmr[fmr].interval or checks[part].outcome == "over"]
        if able and "enrolled_pairs" in pairs:  # no other pairs can stand in for these
            able.append("enrolled_pairs")
        yield worst_of([qualified(checks[part], f"({pairs[part].protocol})") for part in able or pairs])


def _open_set_checks(found: SectionResults[Utility], floor: float) -> Iterator[Check]:
    subject = "open-set identification"
    if _lacks_new_photos(found):
        yield unmeasured(f"{subject} of enrolled people", _NEW_PHOTOS)
    searches = {part: scored.open_set for part, scored in found.final.scored_pairs().items() if part != "protocol"}
    checks = []
    for part, search in (searches or {"verification": None}).items():
        if search is None or (search.interval is None and search.identified >= floor):
            rows = _FALSE_MATCHES_FOR_A_BOUND / FALSE_ALARMS
            check = unmeasured(subject, f"give {rows:.0f} rows with identities or more")
        else:
            unmet = about_rows(found.audit, part)
            check = judge_floor(
                subject, search.identified, floor, search.interval, search.people, unmet, _PAIRED_PEOPLE
            )
        checks.append(qualified(check, "of enrolled people") if part == "enrolled_pairs" else check)
    yield worst_of(checks)


def _measured_on(found: SectionResults[Utility]) -> Iterator[FigureSource]:
    for part, scored in found.final.scored_pairs().items():
        yield FigureSource(figures=f"Matching ({scored.protocol})", fitted_on=[], scored_on=part)


def _measure_task(vectors: AuditedVectors, found: Measurements) -> Utility:
    name = vectors.data.utility
    if name is None:
        return found.utility
    known = vectors.data.attack.labels[name]
    test = vectors.data.test
    truth = test.labels[name].codes
    scores = attack(vectors.views, known.codes, len(known.classes), _CLASSIFIERS)
    bits = posterior_information(scores, truth, test.groups)
    is_right = max((values.argmax(1) == truth for values in scores.values()), key=lambda one: one.sum())
    counts = test.labels[name].counts()
    task = TaskUtility(
        column=name,
        accuracy=is_right.mean(),
        interval=interval_of_hits(is_right, test.groups),
        untested_classes=[label for label, count in zip(known.classes, counts, strict=True) if not count],
        balanced_accuracy=strongest(truth, scores)[1],
        information={key: bits[key] for key in ("entropy", "classifier_bound")} | mine_figures(vectors, name),
    )
    return found.utility.replace(task=task)


def _task_check(found: SectionResults[Utility], floor: float) -> list[Check]:
    task = found.final.task
    data = found.audit.data
    if task is None:
        return [unmeasured("accuracy", "give --utility")]
    unmet = list(about_rows(found.audit, "test"))
    if task.untested_classes:
        finding = f"no test row is of {listing(task.untested_classes, 3)}"
        unmet.append(UnmetPrecondition(finding, "give test rows of every class"))
    if data.near_copies > _MOST_NEAR_COPIES:
        finding = f"{data.near_copies:.0%} of the test rows have a near copy among the attack rows"
        unmet.append(UnmetPrecondition(finding, "give test rows that the classifiers did not learn from"))
    return [judge_floor("accuracy", task.accuracy, floor, task.interval, data.people.get("test"), unmet)]


def _measure_similarity(vectors: AuditedVectors, found: Measurements) -> Utility:
    x = vectors.raw.features["test"]
    z = vectors.features["test"]
    kept = neighbours_kept(x, z, NEIGHBOURS, vectors.compare)
    correlation = similarity_correlation(x, z, vectors.compare)
    return found.utility.replace(similarity=Similarity(similarity_correlation=correlation, neighbours_kept=kept))


def _lines(found: SectionResults[Utility]) -> Iterator[Line]:
    sentences = list(_matching_sentences(found.final, found.before))
    if task := found.final.task:
        before = found.before.task.accuracy if found.before and found.before.task else None
        sentences.append(f"Accuracy on {task.column} is {with_raw(task.accuracy, before)}.")
    if not sentences and (similarity := found.final.similarity):
        sentences.append(
            f"A row keeps {similarity.neighbours_kept:.1%} of its {NEIGHBOURS} nearest neighbours. The cost to "
            "matching was not measured: that needs rows with identities."
        )
    if _lacks_new_photos(found):
        misleads = f", and {BOTH_FITTED} give neither its rate nor its thresholds" if found.final.enrolled_pairs else ""
        sentences.append(f"Matching between {FITTED_AND_NEW} was not measured{misleads}: {_NEW_PHOTOS}.")
    if sentences:
        title = "What it costs." if found.before else "What these vectors can do."
        yield Line(level="utility", topic="cost", title=title, text=" ".join(sentences))


def _rows(found: SectionResults[Utility]) -> Iterator[list[str]]:
    both = [side.headlines() for side in found.sides.values()]
    for title in both[-1]:
        digits = 2 if "-fold" in title else 1
        yield [title, *(f"{one[title]:.{digits}%}" if title in one else "" for one in both), ""]


UTILITY = Section(name="utility", order=120, lines=_lines, rows=_rows)
VERIFICATION = Section(
    name="verification",
    inside="utility",
    order=130,
    measure=_measure_matching,
    measured_on=_measured_on,
    limits=[
        Limit("utility.tmr", _FloorsByRate, _tmr_checks, _COST),
        Limit("utility.open_set", SHARE, _open_set_checks, _COST),
    ],
)
TASK = Section(
    name="task",
    inside="utility",
    order=150,
    measure=_measure_task,
    limits=[Limit("utility.accuracy", SHARE, _task_check, _COST)],
)
SIMILARITY = Section(name="similarity", inside="utility", order=160, applies=are_released, measure=_measure_similarity)
