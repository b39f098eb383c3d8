"""All that an audit's attackers know, prepared once and used against every representation."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from dvpf.attacks.campaign import ROW_HUNGRY, SIDE, Scores, attack
from dvpf.attacks.raw_rows.cells import Cells
from dvpf.attacks.results import Headline
from dvpf.attacks.scoring import people_per_class, summarise
from dvpf.attacks.views import Views
from dvpf.audit.representation import Representation
from dvpf.data.labels import MISSING
from dvpf.releasing import cells_of
from dvpf.statistics.neighbours import nearest
from dvpf.statistics.thresholds import same_person_cut

WITH_UNLABELLED = "_with_unlabelled"  # ends the name of an attacker that also used the rows it labelled itself
_LABELLERS = ("mixture_and_neighbours", "weighted_neighbours")  # the better one first
_LEAST_RANK = 4  # below this, rounding alone makes rows coincide


def _with_unlabelled(side: Representation) -> Views:
    return Views(np.concatenate([side.features["attack"], side.features["unlabelled"]]), side.features["test"])


class Campaigns:
    def __init__(self, given: Representation) -> None:
        """`given` is the raw rows if there is a funnel, and otherwise the vectors under audit."""
        self._given, self._data = given, given.data
        self._cells: dict[str, Cells] = {}
        self._self_labelled: dict[str, Cells] = {}

    def _cells_for(self, name: str) -> Cells:
        if name not in self._cells:
            labels = self._data.parts["attack"].labels[name].codes
            others = [column.codes for other, column in self._data.subgroups("attack").items() if other != name]
            self._cells[name] = Cells(self._given.views, labels, others, thorough=name in self._data.sensitive)
        return self._cells[name]

    def _self_labelled_for(self, name: str) -> Cells:
        if name not in self._self_labelled:
            known, features = self._data.parts["attack"].labels[name], self._given.features
            views = Views(features["attack"], features["unlabelled"])
            scores = attack(views, known.codes, len(known.classes), _LABELLERS, cells=self._cells_for(name))
            labels = np.concatenate([known.codes, next(iter(scores.values())).argmax(1)])
            self._self_labelled[name] = Cells(_with_unlabelled(self._given), labels)
        return self._self_labelled[name]

    def scores(
        self, side: Representation, name: str, names: Sequence[str] | None = None, views: Views | None = None
    ) -> Scores:
        """The named attackers' scores for the test rows, or every attacker's. `views` stands in for the side's own."""
        rows, release = self._data.parts["attack"], side.release
        known, funnel_cells = rows.labels[name], None
        if release is not None and names is None:
            funnel_cells = cells_of(release.funnel, self._given.arrays["attack"])
        scores = attack(
            views or side.views,
            known.codes,
            len(known.classes),
            names,
            groups=rows.groups,
            raw=self._given.views if release else None,
            cells=self._cells_for(name),
            funnel_cells=funnel_cells,
        )
        if names is None and "unlabelled" in self._data.parts:
            cells = self._self_labelled_for(name)
            more = attack(
                _with_unlabelled(side), cells.labels, len(known.classes), (*ROW_HUNGRY, "whitened_mlp"), cells=cells
            )
            scores |= {attacker + WITH_UNLABELLED: values for attacker, values in more.items()}
        return scores

    def headline(self, name: str, scores: Scores) -> Headline:
        known, test = self._data.parts["attack"], self._data.parts["test"]
        classes = known.labels[name].classes
        known_people = people_per_class(known.labels[name].codes, known.groups, len(classes))
        return summarise(test.labels[name].codes, scores, classes, test.groups, known_people)

    def partial_headline(self, side: Representation, name: str) -> Headline | None:
        """For a label that some rows lack, by the side attackers. None if a side has only one class of it."""
        known, test = self._data.parts["attack"], self._data.parts["test"]
        labels, truth, classes = known.labels[name].codes, test.labels[name].codes, known.labels[name].classes
        has, asked = labels != MISSING, truth != MISSING
        if min(len(np.unique(labels[has])), len(np.unique(truth[asked]))) < 2:
            return None
        views, raw = (Views(one.features["attack"][has], one.features["test"][asked]) for one in (side, self._given))
        scores = attack(
            views, labels[has], len(classes), (*SIDE, "full_rank_linear"), groups=known.groups[has], raw=raw
        )
        known_people = people_per_class(labels[has], known.groups[has], len(classes))
        return summarise(truth[asked], scores, classes, test.groups[asked], known_people)

    @cached_property
    def knows_identities(self) -> bool:
        people = [self._data.parts[part].identities for part in ("attack", "test")]
        return all(one is not None and (one != MISSING).all() for one in people)

    @cached_property
    def strangers(self) -> np.ndarray:
        """Which test rows are of people whom the attacker does not hold."""
        parts, given = self._data.parts, self._given
        is_stranger = np.ones(len(parts["test"].rows), bool)
        if self.knows_identities:
            is_stranger = ~np.isin(np.asarray(parts["test"].identities), np.asarray(parts["attack"].identities))
        if "unlabelled" in parts or not self.knows_identities:
            known, query = (_with_unlabelled(given) if "unlabelled" in parts else given.views).white
            unnamed = known[len(parts["attack"].rows) :] if self.knows_identities else known
            closest: torch.Tensor = nearest(query, unnamed, 1)[0][:, 0]
            is_stranger &= (closest < same_person_cut(known.shape[1])).numpy() | (known.shape[1] < _LEAST_RANK)
        return is_stranger
