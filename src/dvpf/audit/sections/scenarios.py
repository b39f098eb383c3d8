"""Attackers who are better placed than the headline's: with several photos, repeated releases or another data set."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from dvpf.attacks.base import Scores
from dvpf.attacks.limits import ABOVE_CHANCE, judge_attack, qualified, unmeasured, worst_of
from dvpf.attacks.results import AttackResult, Check, RepeatedReleases
from dvpf.attacks.scoring import examined, people_per_class, strongest
from dvpf.attacks.suite import QUICK, SIDE, attack, cross_validated
from dvpf.audit.measurements import REPEATS, Findings, Leakage, SecondData, SeveralPhotos, Template
from dvpf.audit.preconditions import about_attribute, about_rows
from dvpf.audit.section import SCENARIOS, ByAttribute, FigureSource, Limit, Line, Section, not_hidden
from dvpf.audit.vectors import AuditedVectors
from dvpf.data.labels import MISSING
from dvpf.data.splits import place_in_group
from dvpf.statistics.matching import PHOTOS_PER_PERSON
from dvpf_gallery.scores import pooled

_LEAST_PEOPLE = 30
_LEAST_ROWS = 30
_INSIDE_ATTACKERS = (*QUICK, "kernel_ridge", "mixture_and_neighbours")
_FOLDS = 5
_NOT_MEASURED = "This was not measured. Together they tell more than one, and so does a gallery's template of them."
_REMEDIES = {
    "several_photos": f"give identities, with several rows of well over {_LEAST_PEOPLE} test people",
    "repeated_releases": "give a funnel that can be run",
    "second_data": "give --second-data with a few hundred labelled rows or more",
}


def _also_centred(scores: Scores) -> Scores:
    """Add each attacker's scores less their mean, as anyone who holds a whole gallery can, without labels.

    Templates are less noisy than the rows that an attacker learnt from, which can tilt all its scores one way.
    """
    return scores | {f"{name} (centred)": values - values.mean(0) for name, values in scores.items()}


@dataclass(frozen=True)
class Albums:
    """The people who have several rows of one class."""

    rows: np.ndarray  # all of theirs
    album: np.ndarray  # for each of those rows, numbered from 0
    first: np.ndarray  # each album's first row
    truth: np.ndarray  # each album's class
    people: np.ndarray

    @classmethod
    def among(cls, truth: np.ndarray, groups: np.ndarray) -> "Albums | None":
        """Find the albums, or return None if too few people have several rows."""
        keys = groups * (truth.max() + 1) + truth
        _, own, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        rows = np.flatnonzero(sizes[own] > 1)
        _, places, album = np.unique(keys[rows], return_index=True, return_inverse=True)
        first = rows[places]
        if len(first) < _LEAST_PEOPLE or len(np.unique(truth[first])) < 2:
            return None
        return cls(rows, album, first, truth[first], groups[first])

    def templates(self, z: np.ndarray, blocks: int) -> np.ndarray:
        """Pool each album as a gallery does. An attacker who learns from single rows scales it to their length."""
        place = place_in_group(self.album)
        used = place < PHOTOS_PER_PERSON
        photos = np.zeros((len(self.first), place[used].max() + 1, z.shape[1]), z.dtype)
        photos[self.album[used], place[used]] = z[self.rows[used]]
        return np.asarray(pooled(photos, blocks=blocks) * np.median(np.linalg.norm(z, axis=1)))

    def _result(self, scores: Scores, classes: list[str], known_people: np.ndarray, most: int) -> SeveralPhotos:
        best = examined(self.truth, scores, classes, self.people, known_people)
        photos = np.bincount(self.album).clip(max=most).mean()
        return SeveralPhotos(**best.measured(), people=len(self.first), mean_photos=photos)

    def added_up(self, of_rows: Scores, classes: list[str], known_people: np.ndarray) -> SeveralPhotos:
        totals = {name: np.zeros_like(values[self.first]) for name, values in of_rows.items()}
        for name, values in of_rows.items():
            np.add.at(totals[name], self.album, values[self.rows])
        return self._result(totals, classes, known_people, len(self.rows))

    def read_as_templates(
        self, of_templates: Scores, of_rows: Scores, classes: list[str], known_people: np.ndarray
    ) -> Template:
        found = self._result(_also_centred(of_templates), classes, known_people, PHOTOS_PER_PERSON)
        of_first = {name: values[self.first] for name, values in of_rows.items() if name in of_templates}
        return Template(**found.measured(), one_photo=strongest(self.truth, _also_centred(of_first))[1])


def _scores_in_second_data(
    vectors: AuditedVectors, name: str, rows: np.ndarray, albums: Albums | None
) -> tuple[Scores, Scores]:
    """Score these rows and their templates, by attackers carried over from the first data set or trained inside."""
    part = vectors.data.parts["second"]
    classes = len(part.labels[name].classes)
    z = vectors.for_attackers["second"][rows]
    if albums is not None:  # a template is read in its person's fold, and no attacker learns from it
        z = np.concatenate([z, albums.templates(z, vectors.blocks)])
    sources = rows if albums is None else np.concatenate([rows, rows[albums.first]])
    is_template = np.arange(len(z)) >= len(rows)
    carried = attack(vectors.views.asking(z), vectors.data.attack.labels[name].codes, classes, QUICK)
    scores = {f"{attacker} (first data set)": values for attacker, values in carried.items()}
    scores |= cross_validated(
        z,
        part.labels[name].codes[sources],
        classes,
        groups=part.groups[sources],
        names=_INSIDE_ATTACKERS,
        count=_FOLDS,
        raw=vectors.raw.features["second"][sources],
        blinding=vectors.blinding,
        only_asked=is_template,
        found=vectors.raw.found_cells,
    )
    of_rows = {attacker: values[~is_template] for attacker, values in scores.items()}
    return of_rows, {attacker: values[is_template] for attacker, values in scores.items()}


def _second_data_set(vectors: AuditedVectors, name: str, first_people: np.ndarray) -> SecondData | None:
    part = vectors.data.parts["second"]
    classes = len(part.labels[name].classes)
    is_labelled = part.labels[name].codes != MISSING
    truth = part.labels[name].codes[is_labelled]
    groups = part.groups[is_labelled]
    if len(truth) < _LEAST_ROWS or len(np.unique(truth)) < 2:
        return None
    albums = Albums.among(truth, groups)
    scores, of_templates = _scores_in_second_data(vectors, name, np.flatnonzero(is_labelled), albums)
    # A class needs people in both sets. One that only the first has counts as untested.
    first_people = np.pad(first_people, (0, classes - len(first_people)))
    own_people = people_per_class(truth, groups, classes)
    known_people = np.where(own_people > 0, np.minimum(first_people, own_people), first_people)
    names = part.labels[name].classes
    return SecondData(
        **examined(truth, scores, names, groups, known_people).measured(),
        unlabelled_rows=int((~is_labelled).sum()),
        rows=len(truth),
        several_photos=albums.added_up(scores, names, known_people) if albums else None,
        template=albums.read_as_templates(of_templates, scores, names, known_people) if albums else None,
    )


def _measure(vectors: AuditedVectors, name: str, scores: Scores, found: Leakage) -> Leakage:
    data = vectors.data
    known_people = data.known_people(name)
    albums = Albums.among(data.test.labels[name].codes, data.test.groups)
    found = found.replace(several_photos=albums and albums.added_up(scores, found.classes, known_people))
    if albums and vectors.arrays["test"].ndim == 2:  # no gallery pools pixels
        templates = vectors.views.asking(albums.templates(vectors.features["test"], vectors.blocks))
        of_templates = vectors.suite(name).scores(templates, SIDE)
        of_templates = vectors.with_readings(name, of_templates, templates, albums.first)
        found = found.replace(template=albums.read_as_templates(of_templates, scores, found.classes, known_people))
    if "second" in data.parts and name in data.parts["second"].labels:
        found = found.replace(second_data=_second_data_set(vectors, name, known_people))
    if vectors.averaged_releases is not None:
        averaged = vectors.side_attack(name, vectors.averaged_releases)
        found = found.replace(repeated_releases=RepeatedReleases(**averaged.measured(), releases=REPEATS))
    return found


def _several_records(found: ByAttribute) -> Iterator[str]:
    for name, scenarios in found.final.items():
        for way, one in scenarios.better_placed().items():
            if isinstance(one, Template):
                yield (
                    f"An attacker {way} reads {name} at {one.strongest:.1%}, from {one.mean_photos:.1f} photos on "
                    f"average; one photo of the same people gives {one.one_photo:.1%}."
                )
            elif one is not scenarios.second_data:
                yield f"An attacker {way} reads {name} at {one.strongest:.1%}."
    for linked in found.audit.final.linkage.values():
        if repeated := linked.repeated_releases:
            yield (
                f"An attacker averaging {repeated.releases} releases of each row links people at a TMR of "
                f"{repeated.strongest:.2%}."
            )


def _lines(found: ByAttribute) -> Iterator[Line]:
    results = {name: one.second_data for name, one in found.final.items() if one.second_data}
    scores = "; ".join(f"{name} is read at {one.strongest:.1%}" for name, one in results.items())
    text = f"In the second data set, {scores}." if scores else "No second data set was attacked. Expect more to leak."
    if scores or found.audit.data.group == "later":
        yield not_hidden("Other populations.", text)
    yield not_hidden("Several records of one person.", " ".join(_several_records(found)) or _NOT_MEASURED)


def _covered(key: str, scenarios: Leakage, releases_are_alike: bool) -> dict[str, AttackResult]:
    """Return the results that a limit covers, by the part of the rows that they were scored on."""
    second = scenarios.second_data
    by_key: dict[str, dict[str, AttackResult | None]] = {
        "several_photos": {"test": scenarios.several_photos, "second": second and second.several_photos},
        "template": {"test": scenarios.template, "second": second and second.template},
        # The mean of equal releases is one release, so the headline answers.
        "repeated_releases": {"test": scenarios if releases_are_alike else scenarios.repeated_releases},
        "second_data": {"second": second},
    }
    return {part: one for part, one in by_key[key].items() if one}


def _judged(key: str, subject: str, name: str, found: ByAttribute, limit: float) -> Iterator[Check]:
    raw = _covered(key, found.before[name], releases_are_alike=True) if found.before else {}
    for part, one in _covered(key, found.final[name], found.audit.releases_are_alike).items():
        unmet = [*about_attribute(found.audit, name, limit), *about_rows(found.audit, part)]
        people = "people with several rows" if isinstance(one, SeveralPhotos) else "people"
        who = f"test {people}" if part == "test" else f"{people} in the second data set"
        check = judge_attack(subject, one, limit, raw.get(part), unmet, who)
        yield check if part == "test" else qualified(check, "in the second data set")


def _checks(key: str, found: ByAttribute, limit: float) -> Iterator[Check]:
    for name in found.final:
        subject = f"{name} ({SCENARIOS[key]})"
        checks = list(_judged(key, subject, name, found, limit))
        if key == "several_photos":
            checks += [qualified(one, "as a template") for one in _judged("template", subject, name, found, limit)]
        yield worst_of(checks) if checks else unmeasured(subject, f"{_REMEDIES[key]}, and leave out --quick")


def _limit(key: str) -> Limit[dict[str, Leakage]]:
    def has_anything_to_cover(audit: Findings) -> bool:
        return not (key == "repeated_releases" and audit.releases_are_alike)

    return Limit(f"leakage.{key}", ABOVE_CHANCE, partial(_checks, key), SCENARIOS[key], has_anything_to_cover)


def _measured_on(found: ByAttribute) -> Iterator[FigureSource]:
    if any(scenarios.second_data for scenarios in found.final.values()):
        yield FigureSource(figures="Leakage in the second data set", fitted_on=["attack", "second"], scored_on="second")


BETTER_PLACED = Section(
    name="scenarios",
    inside="leakage",
    order=50,
    is_slow=True,
    is_by_group=True,
    measure_attribute=_measure,
    lines=_lines,
    measured_on=_measured_on,
    limits=[_limit("several_photos"), _limit("repeated_releases"), _limit("second_data")],
)
