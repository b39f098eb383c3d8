"""Score funnels by fresh attackers and by utility, on the validation rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dvpf.arguments import Count, Rate, Share
from dvpf.attacks.base import ATTACKERS, Attacker, Scores
from dvpf.attacks.cells import AttackSettings
from dvpf.attacks.membership_inference import LEAST_ROWS, Membership, infer_membership
from dvpf.attacks.results import AttackResult
from dvpf.attacks.scoring import attack_result, balanced_accuracy, examined, people_per_class, strongest
from dvpf.attacks.suite import (
    QUICK,
    SIDE,
    SIGN_SUMS,
    AttackSuite,
    cross_validated,
    votes_of_other_people,
)
from dvpf.attacks.views import Blinding, Views, as_features
from dvpf.data.labels import MISSING, Labels, Numbers
from dvpf.data.splits import groups_of
from dvpf.inference.releasing import RepeatedRows, release_array
from dvpf.models.batch import Batch, Task
from dvpf.models.release import FunnelBase
from dvpf.statistics.matching import comparison_for, verification_rows
from dvpf.statistics.similarity import close_pairs_kept, crowding, neighbours_kept
from dvpf.training.genuine_pairs import RealPairs, TmrEvaluator, second_views
from dvpf.training.scores import Leak, Score
from dvpf_gallery.scores import blinded

FOLDS = 3


@dataclass(frozen=True, kw_only=True)
class ValidationSettings(AttackSettings):
    """How a fit judges funnels. That decides which funnel it keeps, so the recipe stores it.

    The four lists name the attackers that compare checkpoints, that compare closed-form fits, that score the label to
    keep, and that label unlabelled rows. Where rows have topics, utility is the share of their `neighbours` kept.
    """

    checkpoint_attackers: tuple[str, ...] = ("linear", "quadratic", "weighted_neighbours", "kernel_ridge")
    # These hold the training rows, and gain most from them.
    informed_attackers: tuple[str, ...] = ("weighted_neighbours", "mixture", "mixture_and_neighbours")
    task_classifiers: tuple[str, ...] = ("linear", "kernel_ridge")
    labellers: tuple[str, ...] = ("linear", "weighted_neighbours", "mixture", "mixture_and_neighbours", "ensemble")
    least_rows: Count = 20  # of one source, for its leakage to be measured
    least_genuine_pairs: Count = 200  # for utility to be measured as TMR
    # Roughly those of a face model's genuine pairs, so that a point of close pairs kept is about a point of TMR.
    close_pair_cosine: Share = 0.6
    close_pair_deviation: Rate = 0.15
    least_crowding_of_topics: Rate = 7.0  # above this, a row's neighbours mean something and are no chance likeness
    neighbours: Count = 10

    def __post_init__(self) -> None:
        for setting in ("checkpoint_attackers", "informed_attackers", "task_classifiers", "labellers"):
            names = getattr(self, setting)
            if not names or not set(names) <= ATTACKERS.keys():
                raise ValueError(f"{setting} must list some of {', '.join(ATTACKERS)}")
            if not any(ATTACKERS[name] == Attacker(attack=ATTACKERS[name].attack) for name in names):
                raise ValueError(f"{setting} must include an attacker that runs on any data, such as linear")


@dataclass(frozen=True)
class Releases:
    """A funnel's releases before any blinding, which attackers can skip on their own rows."""

    funnel: FunnelBase
    validation: np.ndarray
    training_rows: RepeatedRows

    @cached_property
    def training(self) -> np.ndarray:
        return self.training_rows.unblinded(self.funnel, seed=2)

    @property
    def blinding(self) -> Blinding:
        return Blinding(self.funnel.config.blocks, has_signs=True)


class Target:
    """One label in the validation rows of one source, or of all, with the attacks on it."""

    def __init__(self, validation: "Validation", name: str, labels: Labels, rows: np.ndarray) -> None:
        self.name = name
        self.rows = rows
        self.truth = labels.codes[rows]
        self.classes = labels.classes
        self.groups = validation.groups[rows]
        self._validation = validation
        self._settings = validation.settings

    @property
    def x(self) -> np.ndarray:
        return self._validation.x[self.rows]

    def result(self, scores: Scores) -> AttackResult:
        return attack_result(self.truth, scores, self.groups)

    def cross_validated(self, z: np.ndarray, names: Sequence[str] | None, count: int = FOLDS, **options: Any) -> Scores:
        """Score these rows' vectors `z` by attackers that learn from the other folds."""
        classes = len(self.classes)
        return cross_validated(z, self.truth, classes, groups=self.groups, names=names, count=count, **options)

    def votes(self, z: Releases) -> Scores:
        """Run the neighbour vote, which gains most from rows: among all other people, and with training rows too."""
        usable, trained = self._validation.training_labels(self.name)
        own = z.validation[self.rows]
        with_training_rows = np.concatenate([own, z.training[usable]]), np.concatenate([self.truth, trained])
        pools = {"neighbours_among_all": (own, self.truth), "neighbours_with_training_rows": with_training_rows}
        return {
            attacker: votes_of_other_people(*pool, len(self.classes), self.groups, self._settings, z.blinding)
            for attacker, pool in pools.items()
        }

    def informed_scores(self, z: Releases) -> Scores:
        """Run the attackers that hold the training rows."""
        scores = self.votes(z)
        if suite := self._validation.informed_suites.get(self.name):
            usable, _ = self._validation.training_labels(self.name)
            views = Views(z.training[usable], z.validation[self.rows], z.blinding)
            found = suite.scores(views, SIGN_SUMS if z.blinding.blocks else self._settings.informed_attackers)
            scores |= {f"{attacker}_from_training_rows": values for attacker, values in found.items()}
        # A funnel over-corrects its own training rows, so a score below chance says nothing about the labels here.
        chance = 1 / len(np.unique(self.truth))
        return {name: one for name, one in scores.items() if balanced_accuracy(self.truth, one.argmax(1)) >= chance}

    def known_people(self) -> np.ndarray:
        """Count, for each class, the people whom attackers learn from: here, and among the training rows."""
        people = people_per_class(self.truth, self.groups, len(self.classes))
        if self.name in self._validation.task.sensitive:
            people += np.bincount(self._validation.training_labels(self.name)[1], minlength=len(people)) * (people > 0)
        return people

    @cached_property
    def quickly_raw(self) -> AttackResult | None:
        """What quick attackers that hold the training rows read before any funnel, if those rows show two classes."""
        if (suite := self._validation.informed_suites.get(self.name)) is None:
            return None
        return self.result(suite.scores(Views(suite.given.known, as_features(self.x)), QUICK))

    @cached_property
    def raw(self) -> AttackResult:
        """What cross-validated attackers read before any funnel."""
        scores = self.cross_validated(as_features(self.x), SIDE)
        return examined(self.truth, scores, self.classes, self.groups, self.known_people())


def _leaks(results: Mapping[Target, AttackResult]) -> dict[str, Leak]:
    """Return each attribute's result in the source where it leaks most."""
    return {
        target.name: Leak(strongest=found.strongest, chance=found.chance, at_most=found.at_most, rows=len(target.rows))
        for target, found in sorted(results.items(), key=lambda entry: entry[1].excess)
    }


@dataclass(frozen=True)
class Validation:
    """The held-out rows, with a sample of the training rows for attackers to hold."""

    x: np.ndarray
    codes: dict[str, np.ndarray]
    source: np.ndarray
    identities: np.ndarray | None
    task: Task
    training_rows: Batch
    settings: ValidationSettings
    hidden_people: str | None = None  # the identity column, if it is what the funnel hides
    evaluator: TmrEvaluator | None = None  # if given, utility is measured by this alone
    numbers: dict[str, Numbers] = field(default_factory=dict)  # of the sensitive columns that hold them

    @cached_property
    def groups(self) -> np.ndarray:
        return groups_of(self.identities, len(self.x))

    @property
    def sensitive(self) -> dict[str, Labels]:
        return {name: Labels(classes, self.codes[name]) for name, classes in self.task.sensitive.items()}

    @cached_property
    def _targets(self) -> dict[tuple[str, int], Target]:
        """They are kept, since what they read of the raw rows is the same for every funnel."""
        return {}

    def targets(self, labels: dict[str, Labels], pooled_too: bool = False) -> Iterator[Target]:
        """Yield each label in each source that has enough rows of it."""
        scopes = [self.source == origin for origin in np.unique(self.source)]
        if pooled_too and len(scopes) > 1:  # an attacker can also read a class off the source in which it is common
            scopes.append(np.ones(len(self.x), bool))
        for name, column in labels.items():
            for number, scope in enumerate(scopes):
                rows = np.flatnonzero(scope & (column.codes != MISSING))
                if len(np.unique(column.codes[rows])) > 1 and len(rows) >= self.settings.least_rows:
                    yield self._targets.setdefault((name, number), Target(self, name, column, rows))

    @cached_property
    def _rows(self) -> tuple[RepeatedRows, RepeatedRows]:
        return RepeatedRows(self.x), RepeatedRows(self.training_rows.x.numpy())

    def release(self, funnel: FunnelBase) -> Releases:
        held_out, training = self._rows
        return Releases(funnel, held_out.unblinded(funnel, seed=0), training)

    def training_labels(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return which of the sampled training rows have this label, and their classes."""
        usable = self.training_rows.known[name].numpy()
        return usable, self.training_rows.labels[name].numpy()[usable]

    @cached_property
    def informed_suites(self) -> dict[str, AttackSuite]:
        """The attackers that hold the raw training rows, for each label of which those show two classes."""
        raw = as_features(self.training_rows.x.numpy())
        suites = {}
        for name, classes in self.task.sensitive.items():
            usable, labels = self.training_labels(name)
            if len(np.unique(labels)) > 1:
                given = Views(raw[usable], raw[:1])
                suites[name] = AttackSuite(given=given, labels=labels, classes=len(classes), settings=self.settings)
        return suites

    @cached_property
    def real_pairs(self) -> RealPairs | None:
        """Rows on which a TMR can be measured and not only estimated, if there are enough."""
        if self.evaluator is not None:
            return self.evaluator.pairs if isinstance(self.evaluator.pairs, RealPairs) else None
        pairs = None if self.identities is None else RealPairs.among(self.x, self.identities)
        return pairs if pairs and pairs.count >= self.settings.least_genuine_pairs else None

    def has_topics(self, rank: int) -> bool:
        return crowding(self.x, rank) > self.settings.least_crowding_of_topics

    def _task_accuracy(self, z: np.ndarray, name: str) -> float:
        rows = np.flatnonzero(self.codes[name] != MISSING)
        target = Target(self, name, Labels(self.task.utility_classes, self.codes[name]), rows)
        scores = target.cross_validated(z[rows], self.settings.task_classifiers, settings=self.settings)
        return strongest(target.truth, scores)[1] if scores else 0.0

    def _utility(self, funnel: FunnelBase, z: np.ndarray, across_methods: bool) -> tuple[str, float]:
        """Return the name of the best measure that these rows allow, and its value.

        `across_methods` asks for a measure that is fair between a fold and a linear map. Checkpoints are not chosen
        by it, because a saved recipe must go on choosing the checkpoint that it did.
        """
        if self.task.utility is not None:
            return f"balanced accuracy on {self.task.utility}", self._task_accuracy(z, self.task.utility)
        if self.evaluator is not None:
            return self.evaluator.pairs.measure, self.evaluator.tmr_of(funnel)
        if self.identities is not None and (pairs := self.real_pairs) is not None:
            return pairs.measure, pairs.tmr(z[verification_rows(self.identities)], funnel.config.blocks)
        compare = comparison_for(funnel.config.blocks)
        if self.x.ndim > 2 or (across_methods and self.has_topics(funnel.prepared_shape[0])):
            return "neighbours kept", neighbours_kept(as_features(self.x), z, self.settings.neighbours, compare)
        cosine = self.settings.close_pair_cosine, self.settings.close_pair_deviation
        views = second_views(self.x, funnel, cosine, within_spread=across_methods)
        return "close pairs kept", close_pairs_kept(z, release_array(funnel, views, seed=1), compare)

    def summary(self, z: Releases, results: Mapping[Target, AttackResult], across_methods: bool = False) -> Score:
        """Return the score of these attacks, with the funnel's utility."""
        excesses = [found.excess for found in results.values()] or [0.0]
        measure, utility = self._utility(z.funnel, blinded(z.validation, blocks=z.blinding.blocks), across_methods)
        return Score(
            leakage=_leaks(results),
            excess=max(excesses),
            mean_excess=float(np.mean(excesses)),
            utility=utility,
            utility_measure=measure,
        )

    def score(self, funnel: FunnelBase) -> Score:
        """Score a funnel quickly, which is good enough to compare the checkpoints of one run."""
        z, names, results = self.release(funnel), self.settings.checkpoint_attackers, {}
        for target in self.targets(self.sensitive):
            rows = z.validation[target.rows]
            scores = target.cross_validated(rows, names, settings=self.settings, blinding=z.blinding)
            results[target] = target.result(scores | target.votes(z))
        return self.summary(z, results)

    def informed_score(self, funnel: FunnelBase) -> Score:
        """Score a funnel by the attackers that hold the training rows, which are those that tell designs apart."""
        z = self.release(funnel)
        scores = {target: target.informed_scores(z) for target in self.targets(self.sensitive)}
        return self.summary(
            z, {target: target.result(own) for target, own in scores.items() if own}, across_methods=True
        )

    def raw_leakage(self) -> dict[str, Leak]:
        return _leaks({target: target.quickly_raw for target in self.targets(self.sensitive) if target.quickly_raw})

    def membership(self, funnel: FunnelBase) -> Membership | None:
        """Tell these rows from training rows: of the same sources where possible, since a source is easy to tell."""
        is_alike = np.isin(self.training_rows.source.numpy(), self.source)
        members = self.training_rows.x.numpy()[is_alike if is_alike.any() else slice(None)]
        return infer_membership(funnel, members, self.x) if min(len(members), len(self.x)) >= LEAST_ROWS else None
