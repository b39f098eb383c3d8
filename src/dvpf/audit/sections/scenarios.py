"""Attackers who are better placed than the headline's: with several photos, repeated releases or another data set."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from dvpf.attacks.campaign import QUICK, Scores, attack, cross_validated
from dvpf.attacks.judging import qualified, unmeasured, worst_of
from dvpf.attacks.leakage_limits import judge_reading
from dvpf.attacks.results import Check, Reading, RepeatedReleases, Result
from dvpf.attacks.scoring import examined, people_per_class
from dvpf.audit.doubts import about_attribute, about_rows
from dvpf.audit.evidence import REPEATS, Attribute
from dvpf.audit.facts import Line, not_hidden
from dvpf.audit.record import FigureSource
from dvpf.audit.representation import Representation
from dvpf.audit.section import ABOVE_CHANCE, Found, Limit, Section
from dvpf.audit.sections import linkage
from dvpf.audit.wording import SCENARIOS
from dvpf.data.labels import MISSING

_LEAST_ROWS = 30
_INSIDE_ATTACKERS = (*QUICK, "kernel_ridge", "mixture_and_neighbours")
_FOLDS = 5
_REMEDIES = {
    "several_photos": f"give identities, with several rows of well over {_LEAST_ROWS} test people",
    "repeated_releases": "give a funnel that can be run",
    "second_data": "give --second-data with a few hundred labelled rows or more",
}


class SeveralPhotos(Reading):
    people: int
    mean_photos: float


class SecondData(Reading):
    rows: int
    several_photos: SeveralPhotos | None


class Scenarios(Result):
    several_photos: SeveralPhotos | None = None
    second_data: SecondData | None = None
    repeated_releases: RepeatedReleases | None = None

    def better_placed(self) -> dict[str, Reading]:
        """The readings that were made, by what the attacker does."""
        second = self.second_data
        readings = {
            f"averaging {REPEATS} releases of each row": self.repeated_releases,
            "combining several photos of a person": self.several_photos,
            "on the second data set": second,
            "combining several photos on the second data set": second and second.several_photos,
        }
        return {way: one for way, one in readings.items() if one}


class BesideHeadline(Scenarios, Reading):
    pass


ByAttribute = dict[str, BesideHeadline]


def _several_photos(
    scores: Scores, truth: np.ndarray, classes: list[str], groups: np.ndarray, known_people: np.ndarray
) -> SeveralPhotos | None:
    """Attackers add up their scores over each person's rows. None if too few people have several."""
    _, first, person, sizes = np.unique(
        groups * (truth.max() + 1) + truth, return_index=True, return_inverse=True, return_counts=True
    )
    several = sizes > 1
    if several.sum() < _LEAST_ROWS or len(np.unique(truth[first][several])) < 2:
        return None
    summed = {}
    for name, values in scores.items():
        totals = torch.zeros(len(sizes), values.shape[1])
        totals.index_add_(0, torch.from_numpy(person), torch.from_numpy(values))
        summed[name] = totals.numpy()[several]
    best = examined(truth[first][several], summed, classes, groups[first][several], known_people)
    return SeveralPhotos(**best.measured(), people=int(several.sum()), mean_photos=sizes[several].mean())


def _second_data_set(vectors: Representation, name: str, first_people: np.ndarray) -> SecondData | None:
    """Attackers carried over from the first data set, and attackers trained inside the second."""
    part = vectors.data.parts["second"]
    classes = len(part.labels[name].classes)
    is_labelled = part.labels[name].codes != MISSING
    truth = part.labels[name].codes[is_labelled]
    groups = part.groups[is_labelled]
    if len(truth) < _LEAST_ROWS or len(np.unique(truth)) < 2:
        return None
    z = vectors.for_attackers["second"][is_labelled]
    raw = vectors.raw.features["second"][is_labelled]
    known = vectors.data.parts["attack"].labels[name].codes
    carried = attack(vectors.views.asking(z), known, classes, QUICK)
    scores = {f"{attacker} (first data set)": values for attacker, values in carried.items()}
    scores |= cross_validated(
        z, truth, classes, groups=groups, names=_INSIDE_ATTACKERS, count=_FOLDS, raw=raw, blinding=vectors.blinding
    )
    # A class needs people in both sets. One that only the first has counts as untested.
    first_people = np.pad(first_people, (0, classes - len(first_people)))
    own_people = people_per_class(truth, groups, classes)
    known_people = np.where(own_people > 0, np.minimum(first_people, own_people), first_people)
    names = part.labels[name].classes
    return SecondData(
        **examined(truth, scores, names, groups, known_people).measured(),
        unlabelled_rows=int((~is_labelled).sum()),
        rows=len(truth),
        several_photos=_several_photos(scores, truth, names, groups, known_people),
    )


def _measure(attribute: Attribute) -> Scenarios:
    side = attribute.side
    known_people = side.campaigns.known_people(attribute.name)
    several = _several_photos(attribute.scores, attribute.truth, attribute.classes, attribute.people, known_people)
    found = Scenarios(several_photos=several)
    if "second" in side.vectors.arrays and attribute.name in side.data.parts["second"].labels:
        found = Scenarios(**found.measured(), second_data=_second_data_set(side.vectors, attribute.name, known_people))
    if side.averaged_releases is not None:
        best = side.side_reading(attribute.name, side.averaged_releases)
        found = Scenarios(**found.measured(), repeated_releases=RepeatedReleases(**best.measured(), releases=REPEATS))
    return found


def _other_populations(found: Found[ByAttribute]) -> str:
    readings = [
        f"{name} is read at {one.second_data.strongest:.1%}" for name, one in found.final.items() if one.second_data
    ]
    if not readings:
        return "None was measured. Expect more to leak there."
    return f"In the second data set, {'; '.join(readings)}."


def _several_records(found: Found[ByAttribute]) -> Iterator[str]:
    for name, scenarios in found.final.items():
        for way, one in scenarios.better_placed().items():
            if one is not scenarios.second_data:
                yield f"An attacker {way} reads {name} at {one.strongest:.1%}."
    for linked in found.by(linkage.SECTION).final.values():
        if repeated := linked.repeated_releases:
            yield (
                f"An attacker averaging {repeated.releases} releases of each row links people at a TMR of "
                f"{repeated.strongest:.2%}."
            )


def _lines(found: Found[ByAttribute]) -> Iterator[Line]:
    yield not_hidden("Other populations.", _other_populations(found))
    several = " ".join(_several_records(found)) or "This was not measured. Together they tell more than one."
    yield not_hidden("Several records of one person.", several)


def _readings(key: str, scenarios: BesideHeadline, releases_are_alike: bool) -> dict[str, Reading]:
    """Those that a limit covers, by the part of the rows that they were scored on."""
    second = scenarios.second_data
    by_key: dict[str, dict[str, Reading | None]] = {
        "several_photos": {"test": scenarios.several_photos, "second": second and second.several_photos},
        # The mean of equal releases is one release, so the headline answers.
        "repeated_releases": {"test": scenarios if releases_are_alike else scenarios.repeated_releases},
        "second_data": {"second": second},
    }
    return {part: one for part, one in by_key[key].items() if one}


def _checks(key: str, found: Found[ByAttribute], limit: float) -> Iterator[Check]:
    for name, scenarios in found.final.items():
        subject = f"{name} ({SCENARIOS[key]})"
        raw = _readings(key, found.before[name], releases_are_alike=True) if found.before else {}
        checks = []
        for part, one in _readings(key, scenarios, found.releases_are_alike).items():
            doubts = [*about_attribute(found, name, limit), *about_rows(found, part)]
            people = "people with several rows" if key == "several_photos" else "people"
            who = f"test {people}" if part == "test" else f"{people} in the second data set"
            check = judge_reading(subject, one, limit, raw.get(part), doubts, who)
            checks.append(check if part == "test" else qualified(check, "in the second data set"))
        yield worst_of(checks) if checks else unmeasured(subject, f"{_REMEDIES[key]}, and leave out --quick")


def _limit(key: str) -> Limit[ByAttribute]:
    def has_anything_to_cover(found: Found[ByAttribute]) -> bool:
        return not (key == "repeated_releases" and found.releases_are_alike)

    return Limit(f"leakage.{key}", ABOVE_CHANCE, partial(_checks, key), SCENARIOS[key], has_anything_to_cover)


def _measured_on(found: Found[ByAttribute]) -> Iterator[FigureSource]:
    if any(scenarios.second_data for scenarios in found.final.values()):
        yield FigureSource(figures="Leakage in the second data set", fitted_on=["attack", "second"], scored_on="second")


SECTION = Section[ByAttribute](
    name="scenarios",
    inside="leakage",
    order=50,
    result=ByAttribute,
    is_slow=True,
    measure_attribute=_measure,
    lines=_lines,
    measured_on=_measured_on,
    limits=[_limit("several_photos"), _limit("repeated_releases"), _limit("second_data")],
)
