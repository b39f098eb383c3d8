"""An audit's campaigns: one for each label, prepared once and used against every representation."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dvpf.attacks.base import Scores
from dvpf.attacks.linkage import seem_strangers
from dvpf.attacks.results import Headline
from dvpf.attacks.scoring import people_per_class, summarise
from dvpf.attacks.suite import ROW_HUNGRY, SIDE, AttackSuite, attack, label_scores
from dvpf.attacks.views import Views
from dvpf.audit.representation import Representation
from dvpf.data.labels import MISSING

WITH_UNLABELLED = "_with_unlabelled"  # ends the name of an attacker that also used the rows it labelled itself
_LABELLERS = ("mixture_and_neighbours", "weighted_neighbours")  # the better one first


def _with_unlabelled(side: Representation) -> Views:
    rows = side.for_attackers
    return Views(np.concatenate([rows["attack"], rows["unlabelled"]]), rows["test"], side.blinding)


class Campaigns:
    def __init__(self, given: Representation) -> None:
        """`given` is the raw rows if there is a funnel, and otherwise the vectors under audit."""
        self._given = given
        self._data = given.data
        self._labelled: dict[str, AttackSuite] = {}
        self._self_labelled: dict[str, AttackSuite] = {}

    def _campaign(self, name: str) -> AttackSuite:
        if name not in self._labelled:
            rows = self._data.parts["attack"]
            columns = self._data.subgroups("attack")
            others = [column.codes.clip(0) for other, column in columns.items() if other != name]  # a few may be blank
            self._labelled[name] = AttackSuite(
                given=self._given.views,
                labels=rows.labels[name].codes,
                classes=len(rows.labels[name].classes),
                groups=rows.groups,
                other_labels=others,
                thorough=name in self._data.sensitive,
            )
        return self._labelled[name]

    def _campaign_with_unlabelled(self, name: str) -> AttackSuite:
        if name not in self._self_labelled:
            first = self._campaign(name)
            guessed = label_scores(first, self._given.features["unlabelled"], _LABELLERS).argmax(1)
            self._self_labelled[name] = AttackSuite(
                given=_with_unlabelled(self._given),
                labels=np.concatenate([first.labels, guessed]),
                classes=first.classes,
                thorough=True,
            )
        return self._self_labelled[name]

    def scores(
        self, side: Representation, name: str, names: Sequence[str] | None = None, views: Views | None = None
    ) -> Scores:
        """The named attackers' scores for the test rows, or every attacker's. `views` stands in for the side's own."""
        funnel_cells = None
        if side.release is not None and names is None:
            funnel_cells = side.release.mechanism.cells_of(self._given.arrays["attack"])
        scores = self._campaign(name).scores(views or side.views, names, funnel_cells=funnel_cells)
        if names is None and "unlabelled" in self._data.parts:
            more = self._campaign_with_unlabelled(name).scores(_with_unlabelled(side), (*ROW_HUNGRY, "whitened_mlp"))
            scores |= {attacker + WITH_UNLABELLED: values for attacker, values in more.items()}
        return scores

    def with_guessed_signs(self, views: Views) -> np.ndarray:
        """The blinded query rows under their likeliest signs. Any label's cells will serve, and so will none."""
        unlabelled = AttackSuite(given=self._given.views, labels=np.zeros(len(views.known), int), classes=1)
        return next(iter(self._labelled.values()), unlabelled).with_guessed_signs(views)

    def known_people(self, name: str, inside: np.ndarray | slice = slice(None)) -> np.ndarray:
        """For each class, the people among the attack rows, or among those `inside`."""
        known = self._data.parts["attack"]
        labels = known.labels[name]
        return people_per_class(labels.codes[inside], known.groups[inside], len(labels.classes))

    def headline(self, name: str, scores: Scores) -> Headline:
        test = self._data.parts["test"]
        labels = test.labels[name]
        return summarise(labels.codes, scores, labels.classes, test.groups, self.known_people(name))

    def partial_headline(self, side: Representation, name: str) -> Headline | None:
        """For a label that some rows lack, by the side attackers. None if a side has only one class of it."""
        known = self._data.parts["attack"]
        test = self._data.parts["test"]
        classes = known.labels[name].classes
        has = known.labels[name].codes != MISSING
        asked = test.labels[name].codes != MISSING
        labels = known.labels[name].codes[has]
        truth = test.labels[name].codes[asked]
        if min(len(np.unique(labels)), len(np.unique(truth))) < 2:
            return None
        views, raw = (one.views.knowing(has).asking(one.features["test"][asked]) for one in (side, self._given))
        scores = attack(views, labels, len(classes), (*SIDE, "full_rank_linear"), groups=known.groups[has], raw=raw)
        found = summarise(truth, scores, classes, test.groups[asked], self.known_people(name, has))
        return found.replace(unlabelled_rows=int((~asked).sum()), attack_rows=int(has.sum()))

    @cached_property
    def knows_identities(self) -> bool:
        people = [self._data.parts[part].identities for part in ("attack", "test")]
        return all(one is not None and (one != MISSING).all() for one in people)

    @cached_property
    def strangers(self) -> np.ndarray:
        """Which test rows are of people whom the attacker does not hold."""
        parts = self._data.parts
        is_stranger = np.ones(len(parts["test"].rows), bool)
        if self.knows_identities:
            is_stranger = ~np.isin(np.asarray(parts["test"].identities), np.asarray(parts["attack"].identities))
        if "unlabelled" in parts or not self.knows_identities:
            known, query = (
                _with_unlabelled(self._given) if "unlabelled" in parts else self._given.views
            ).on_device.white
            unnamed = known[len(parts["attack"].rows) :] if self.knows_identities else known
            is_stranger &= seem_strangers(query, unnamed)
        return is_stranger
