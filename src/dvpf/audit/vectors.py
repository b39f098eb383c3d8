"""The vectors under audit, raw or as a mechanism released them, and the attacks on them that sections share."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dvpf.attacks.attribute_inference.blinded import with_guessed_signs
from dvpf.attacks.base import Scores
from dvpf.attacks.fitted_rows import Holdings, LabelFree, Labelled, calibrated
from dvpf.attacks.inversion import with_recovered_signs
from dvpf.attacks.linkage import seem_strangers
from dvpf.attacks.results import AttackResult, Headline
from dvpf.attacks.scoring import examined, summarise
from dvpf.attacks.suite import ROW_HUNGRY, SIDE, AttackSuite, FoundCells, attack, label_scores
from dvpf.attacks.views import Blinding, Views, as_features
from dvpf.audit.data import AuditData
from dvpf.audit.measurements import FURTHER_ROWS, REPEATS, WITH_REFERENCE, FunnelMetadata, Measurements
from dvpf.audit.mechanisms import Arrays, Mechanism
from dvpf.data.labels import MISSING
from dvpf.data.stamps import blocks_of
from dvpf.statistics.matching import Compare, comparison_for
from dvpf_gallery.scores import summed

_LABELLERS = ("mixture_and_neighbours", "weighted_neighbours")  # the better one first
_ALL = slice(None)


@dataclass(frozen=True)
class Scope:
    """Which sections run, and which attackers the headline has. None means every attacker."""

    sections: frozenset[str]
    attackers: tuple[str, ...] | None = None

    def without(self, *sections: str) -> "Scope":
        return replace(self, sections=self.sections - set(sections))


@dataclass(frozen=True)
class Release:
    mechanism: Mechanism
    metadata: FunnelMetadata
    raw: "AuditedVectors"
    rng: np.random.Generator  # for further releases
    unblinded: Arrays | None  # the releases with their signs, if they are blinded


class AuditedVectors:
    """The rows of every part of `data` in one form. The given ones keep their attack suites for all their releases."""

    def __init__(self, data: AuditData, scope: Scope, name: str = "raw", arrays: Arrays | None = None) -> None:
        self.data = data
        self.scope = scope
        self.name = name  # "raw" or "released"
        self.arrays = arrays or {key: part.table.take(part.rows) for key, part in data.parts.items()}
        self.release: Release | None = None  # how they were made, if the audit made them
        self.measured: dict[tuple[str, ...], Measurements] = {}  # by the attributes that were attacked
        self.found_cells: FoundCells = {}  # in these rows, for the attacks that have no suite here
        self._of_gallery: LabelFree = {}
        self._suites: dict[str, AttackSuite] = {}
        self._further_suites: dict[tuple[str, str], AttackSuite] = {}

    def through(self, mechanism: Mechanism, seed: int) -> "AuditedVectors":
        rng = np.random.default_rng(seed)  # these releases never leave the audit, so a known seed does no harm
        arrays = mechanism.release(self.data, self.arrays, rng)
        metadata = mechanism.describe(self.data, self.arrays, arrays)
        signed = mechanism.unblinded(self.arrays, arrays, np.random.default_rng(seed)) if mechanism.blocks else None
        released = AuditedVectors(self.data, self.scope, "released", arrays)
        released.release = Release(mechanism, metadata, self, rng, signed)
        return released

    def of_enrolled(self, sections: frozenset[str]) -> "AuditedVectors":
        """Return these vectors with the enrolled rows as the test rows, before the same attackers."""
        data, names = self.data.of_enrolled()

        def renamed(arrays: Arrays) -> Arrays:
            return {part: arrays[name] for part, name in names.items()}

        scope = replace(self.scope, sections=self.scope.sections & sections)
        found = AuditedVectors(data, scope, self.name, renamed(self.arrays))
        found.found_cells = self.found_cells
        found._suites = self._suites
        found._further_suites = self._further_suites
        if release := self.release:
            unblinded = release.unblinded and renamed(release.unblinded)
            found.release = replace(release, raw=release.raw.of_enrolled(sections), unblinded=unblinded)
        return found

    @property
    def raw(self) -> "AuditedVectors":
        """The vectors that these were made from, or else these themselves."""
        return self.release.raw if self.release else self

    @property
    def blocks(self) -> int:
        """In how many blocks these rows are blinded; 0 if they are not."""
        if self.release:
            return self.release.mechanism.blocks
        return max(blocks_of(part.table.stamp) for part in self.data.parts.values())

    @property
    def blinding(self) -> Blinding:
        return Blinding(self.blocks, has_signs=self.release is not None)

    @property
    def compare(self) -> Compare:
        return comparison_for(self.blocks)

    @cached_property
    def features(self) -> Arrays:
        return {part: as_features(array) for part, array in self.arrays.items()}

    @property
    def for_attackers(self) -> Arrays:
        """The features, with their signs if they are blinded and those can be had. `Views` blinds the rows to read."""
        return self.release.unblinded if self.release and self.release.unblinded else self.features

    @cached_property
    def views(self) -> Views:
        return Views(self.for_attackers["attack"], self.for_attackers["test"], self.blinding)

    @property
    def _further_parts(self) -> list[str]:
        return [part for part in FURTHER_ROWS if part in self.data.parts]

    def _views_with(self, *parts: str) -> Views:
        rows = self.for_attackers
        return Views(np.concatenate([rows[part] for part in ("attack", *parts)]), rows["test"], self.blinding)

    @cached_property
    def averaged_releases(self) -> Views | None:
        """The means of several releases of each row, if the scenarios run, and if releases differ and can be had."""
        release = self.release
        if release is None or "scenarios" not in self.scope.sections:
            return None
        if not release.metadata.is_random or release.metadata.release == "unknown":
            return None
        raw = {part: self.raw.arrays[part] for part in ("attack", "test")}
        draws = [release.mechanism.release(self.data, raw, release.rng) for _ in range(REPEATS)]
        repeats = (np.stack([as_features(draw[part]) for draw in draws], 1) for part in raw)
        known, query = (summed(rows, blocks=self.blocks) / REPEATS for rows in repeats)
        if self.blocks:
            known = with_recovered_signs(known, self.raw.features["attack"], self.blocks)
        return Views(known, query, self.blinding)

    @cached_property
    def strangers(self) -> np.ndarray:
        """Which test rows are of people whom the attacker does not hold. Ask this of the raw vectors."""
        data = self.data
        is_stranger = np.ones(len(data.test.rows), bool)
        if data.knows_identities:
            is_stranger = ~np.isin(np.asarray(data.test.identities), np.asarray(data.attack.identities))
        if self._further_parts or not data.knows_identities:
            views = self._views_with(*self._further_parts) if self._further_parts else self.views
            known, query = views.white
            is_stranger &= seem_strangers(query, known[len(data.attack.rows) :] if data.knows_identities else known)
        return is_stranger

    def suite(self, name: str) -> AttackSuite:
        """Return a label's attackers, who hold the raw attack rows."""
        if name not in self.raw._suites:
            labels = self.data.attack.labels[name]
            others = [column for other, column in self.data.subgroups("attack").items() if other != name]
            self.raw._suites[name] = AttackSuite(
                given=self.raw.views,
                labels=labels.codes,
                classes=len(labels.classes),
                groups=self.data.attack.groups,
                other_labels=[column.codes.clip(0) for column in others],  # a few may be blank
                thorough=name in self.data.sensitive,
            )
        return self.raw._suites[name]

    def _labels_of(self, part: str, name: str) -> np.ndarray:
        """Return a part's labels, with MISSING where a row has none, or one of a class that is not attacked."""
        rows = self.data.parts[part]
        codes = rows.labels[name].codes if name in rows.labels else np.full(len(rows.rows), MISSING)
        return np.where(codes < len(self.data.attack.labels[name].classes), codes, MISSING)

    def _further_suite(self, part: str, name: str) -> AttackSuite:
        """Return attackers who also hold a further part, and label for themselves the rows that need it."""
        if (part, name) not in self._further_suites:
            first = self.suite(name)
            labels = self._labels_of(part, name)
            if (is_blank := labels == MISSING).any():
                labels[is_blank] = label_scores(first, self.features[part][is_blank], _LABELLERS).argmax(1)
            self._further_suites[part, name] = AttackSuite(
                given=self._views_with(part),
                labels=np.concatenate([first.labels, labels]),
                classes=first.classes,
                thorough=part == "unlabelled",
            )
        return self._further_suites[part, name]

    def with_readings(self, name: str, scores: Scores, views: Views, rows: np.ndarray | slice = _ALL) -> Scores:
        """Add the attackers of fitted rows, if the test rows are such. Each query stands for one of their `rows`."""
        if self.release is None or self.data.group != "enrolled":
            return scores
        raw = self.raw.arrays
        labelled = {part: Labelled(raw[part], self._labels_of(part, name)) for part in ("attack", *self._further_parts)}
        labels = self.data.test.labels[name]
        holdings = Holdings(
            funnel=self.release.mechanism.weights,
            releases=views.query,
            blocks=self.blocks,
            known=labelled["attack"],
            public=labelled.get("reference") or labelled.get("unlabelled"),
            classes=len(labels.classes),
            raw=raw["test"][rows],
            people=self.data.test.groups[rows],
            labels=labels.codes[rows],
            label_free=self._of_gallery if views is self.views and rows is _ALL else {},
        )
        # Whatever builds on the reference must say so in its name, since it shares a guesser's errors.
        of_own_rows = {attacker: values for attacker, values in scores.items() if not attacker.endswith(WITH_REFERENCE)}
        found = calibrated(holdings, of_own_rows)
        if len(of_own_rows) < len(scores):
            for attacker, values in calibrated(holdings, scores).items():
                if attacker not in of_own_rows:
                    found[attacker.removesuffix(WITH_REFERENCE) + WITH_REFERENCE] = values
        return found

    def with_guessed_signs(self, query: np.ndarray) -> np.ndarray:
        """Return blinded rows under their likeliest signs. Any label's cells will serve, and so will none."""
        unlabelled = AttackSuite(given=self.raw.views, labels=np.zeros(len(self.views.known), int), classes=1)
        suite = next(iter(self.raw._suites.values()), unlabelled)
        return with_guessed_signs(suite.inputs(self.views.asking(query))).query

    def scores(self, name: str) -> Scores:
        """Run the headline's attackers against a label, and return their scores for the test rows."""
        if self.scope.attackers is not None:
            scores = self.suite(name).scores(self.views, self.scope.attackers)
            return self.with_readings(name, scores, self.views)
        funnel_cells = self.release.mechanism.cells_of(self.raw.arrays["attack"]) if self.release else None
        scores = self.suite(name).scores(self.views, funnel_cells=funnel_cells)
        for part in self._further_parts:
            more = self.raw._further_suite(part, name).scores(self._views_with(part), (*ROW_HUNGRY, "whitened_mlp"))
            scores |= {f"{attacker}_with_{part}": values for attacker, values in more.items()}
        return self.with_readings(name, scores, self.views)

    def headline(self, name: str, scores: Scores) -> Headline:
        labels = self.data.test.labels[name]
        return summarise(labels.codes, scores, labels.classes, self.data.test.groups, self.data.known_people(name))

    def side_attack(self, name: str, views: Views) -> AttackResult:
        """Run the quicker attackers against a label, in these views of the attack and test rows."""
        labels = self.data.test.labels[name]
        scores = self.with_readings(name, self.suite(name).scores(views, SIDE), views)
        return examined(labels.codes, scores, labels.classes, self.data.test.groups, self.data.known_people(name))

    def partial_headline(self, name: str) -> Headline | None:
        """Run the quicker attackers against a label that some rows lack. Return None if a side has only one class."""
        known = self.data.attack
        test = self.data.test
        classes = known.labels[name].classes
        has = known.labels[name].codes != MISSING
        asked = test.labels[name].codes != MISSING
        labels = known.labels[name].codes[has]
        truth = test.labels[name].codes[asked]
        if min(len(np.unique(labels)), len(np.unique(truth))) < 2:
            return None
        views, raw = (one.views.knowing(has).asking(one.features["test"][asked]) for one in (self, self.raw))
        names, cells = (*SIDE, "full_rank_linear"), self.raw.found_cells
        scores = attack(views, labels, len(classes), names, groups=known.groups[has], raw=raw, found=cells)
        scores = self.with_readings(name, scores, self.views)
        found = summarise(truth, scores, classes, test.groups[asked], self.data.known_people(name, has))
        return found.replace(unlabelled_rows=int((~asked).sum()), attack_rows=int(has.sum()))
