"""Judge a funnel by fresh attackers and by utility, on validation rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dvpf.attacks.base import ATTACKERS, Attacker, Scores
from dvpf.attacks.cells import AUDIT_SETTINGS, AttackSettings
from dvpf.attacks.limits import allowed_score, judge_linked, undecided, unmeasured
from dvpf.attacks.linkage import link, linkable_rows
from dvpf.attacks.membership_inference import LEAST_ROWS, Membership, infer_membership
from dvpf.attacks.preconditions import (
    UnmetPrecondition,
    about_linkers,
    about_power,
    about_raw_rows,
    about_training_rows,
)
from dvpf.attacks.results import AttackResult, Check, Headline, Linkage
from dvpf.attacks.scoring import attack_result, balanced_accuracy, examined, people_per_class, strongest, summarise
from dvpf.attacks.suite import (
    QUICK,
    SIDE,
    SIGN_SUMS,
    AttackSuite,
    cross_validated,
    every_attacker,
    votes_of_other_people,
)
from dvpf.attacks.views import Blinding, Views, as_features
from dvpf.data.batches import Batch
from dvpf.data.labels import MISSING, Labels, Numbers
from dvpf.data.splits import groups_of
from dvpf.data.stamps import row_fingerprints
from dvpf.inference.releasing import cells_of, release_array, unblinded_array
from dvpf.models.release import FunnelBase
from dvpf.statistics.matching import comparison_for, verification_rows
from dvpf.statistics.ranges import Count, Rate, Share
from dvpf.statistics.similarity import close_pairs_kept, crowding, neighbours_kept
from dvpf.training.genuine_pairs import RealPairs, TmrEvaluator, second_views
from dvpf.training.hiding import barely_hidden
from dvpf.training.limit_checks import Attacked, attribute_checks, labels_under_a_limit
from dvpf.training.scores import Leak, Score
from dvpf_gallery.scores import blinded

_FOLDS = 3
_FOLDS_FOR_A_LIMIT = 4


@dataclass(frozen=True, kw_only=True)
class ValidationSettings(AttackSettings):
    """How a fit judges funnels. That decides which funnel it keeps, so the recipe stores it."""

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
                raise ValueError(f"{setting} must list some of {', '.join(every_attacker())}")
            if not any(ATTACKERS[name] == Attacker(attack=ATTACKERS[name].attack) for name in names):
                raise ValueError(f"{setting} must include an attacker that runs on any data, such as linear")


@dataclass(frozen=True)
class Task:
    """Class names of the columns to hide and, unless X is reconstructed, of the one to keep."""

    sensitive: dict[str, list[str]]
    utility: str | None = None
    utility_classes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Comparison:
    """The validation rows of one source, or of all, that have one label."""

    name: str
    rows: np.ndarray
    truth: np.ndarray
    classes: list[str]
    groups: np.ndarray


@dataclass(frozen=True)
class _Released:
    """Before any blinding, which attackers can skip on their own rows."""

    funnel: FunnelBase
    validation: np.ndarray
    training: np.ndarray

    @property
    def blinding(self) -> Blinding:
        return Blinding(self.funnel.config.blocks, has_signs=True)


def _leaks(readings: list[tuple[_Comparison, AttackResult]]) -> dict[str, Leak]:
    """An attribute's last entry stands, which is where it leaks most."""
    return {
        asked.name: Leak(strongest=found.strongest, chance=found.chance, at_most=found.at_most, rows=len(asked.rows))
        for asked, found in sorted(readings, key=lambda entry: entry[1].excess)
    }


@dataclass(frozen=True)
class Validation:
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

    @property
    def _groups(self) -> np.ndarray:
        return groups_of(self.identities, len(self.x))

    @property
    def _sensitive(self) -> dict[str, Labels]:
        return {name: Labels(classes, self.codes[name]) for name, classes in self.task.sensitive.items()}

    def _comparisons(self, labels: dict[str, Labels], pooled_too: bool = False) -> Iterator[_Comparison]:
        scopes = [self.source == origin for origin in np.unique(self.source)]
        if pooled_too and len(scopes) > 1:  # an attacker can also read a class off the source in which it is common
            scopes.append(np.ones(len(self.x), bool))
        for name, column in labels.items():
            for scope in scopes:
                rows = np.flatnonzero(scope & (column.codes != MISSING))
                if len(np.unique(column.codes[rows])) > 1 and len(rows) >= self.settings.least_rows:
                    yield _Comparison(name, rows, column.codes[rows], column.classes, self._groups[rows])

    def _release(self, funnel: FunnelBase) -> _Released:
        training = unblinded_array(funnel, self.training_rows.x.numpy(), seed=2)
        return _Released(funnel, unblinded_array(funnel, self.x, seed=0), training)

    def _trained(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Which of the sampled training rows have this label, and their classes."""
        usable = self.training_rows.known[name].numpy()
        return usable, self.training_rows.labels[name].numpy()[usable]

    @cached_property
    def _informed_campaigns(self) -> dict[str, AttackSuite]:
        """Of attackers that hold the raw training rows, for each label of which those show two classes."""
        raw = as_features(self.training_rows.x.numpy())
        campaigns = {}
        for name, classes in self.task.sensitive.items():
            usable, labels = self._trained(name)
            if len(np.unique(labels)) > 1:
                given = Views(raw[usable], raw[:1])
                campaigns[name] = AttackSuite(given=given, labels=labels, classes=len(classes), settings=self.settings)
        return campaigns

    def _votes(self, z: _Released, asked: _Comparison) -> Scores:
        """The neighbour vote gains most from rows, so it gets all the others, and then training rows too."""
        usable, trained = self._trained(asked.name)
        own = z.validation[asked.rows]
        pools = {
            "neighbours_among_all": (own, asked.truth),
            "neighbours_with_training_rows": (
                np.concatenate([own, z.training[usable]]),
                np.concatenate([asked.truth, trained]),
            ),
        }
        return {
            attacker: votes_of_other_people(rows, labels, len(asked.classes), asked.groups, self.settings, z.blinding)
            for attacker, (rows, labels) in pools.items()
        }

    def _with_training_rows(self, z: _Released, asked: _Comparison) -> Scores:
        scores = self._votes(z, asked)
        if asked.name in self._informed_campaigns:
            views = Views(z.training[self._trained(asked.name)[0]], z.validation[asked.rows], z.blinding)
            names = SIGN_SUMS if z.blinding.blocks else self.settings.informed_attackers
            found = self._informed_campaigns[asked.name].scores(views, names)
            scores |= {f"{attacker}_from_training_rows": values for attacker, values in found.items()}
        # A funnel over-corrects its own training rows, so a score below chance says nothing about the labels here.
        chance = 1 / len(np.unique(asked.truth))
        return {name: one for name, one in scores.items() if balanced_accuracy(asked.truth, one.argmax(1)) >= chance}

    def _task_accuracy(self, z: np.ndarray, name: str) -> float:
        rows = np.flatnonzero(self.codes[name] != MISSING)
        labels = self.codes[name][rows]
        scores = cross_validated(
            z[rows],
            labels,
            len(self.task.utility_classes),
            groups=self._groups[rows],
            names=self.settings.task_classifiers,
            count=_FOLDS,
            settings=self.settings,
        )
        return strongest(labels, scores)[1] if scores else 0.0

    def real_pairs(self) -> RealPairs | None:
        """Return rows on which a TMR can be measured and not only estimated, if there are enough."""
        if self.evaluator is not None:
            return self.evaluator.pairs if isinstance(self.evaluator.pairs, RealPairs) else None
        pairs = None if self.identities is None else RealPairs.among(self.x, self.identities)
        return pairs if pairs and pairs.count >= self.settings.least_genuine_pairs else None

    def has_topics(self, rank: int) -> bool:
        return crowding(self.x, rank) > self.settings.least_crowding_of_topics

    def utility(self, funnel: FunnelBase, z: np.ndarray, *, across_methods: bool = False) -> tuple[str, float]:
        """The name of the best measure that these rows allow, and its value.

        `across_methods` asks for a measure that is fair between a fold and a linear map. Checkpoints are not chosen
        by it, because a saved recipe must go on choosing the checkpoint that it did.
        """
        if self.task.utility is not None:
            return f"balanced accuracy on {self.task.utility}", self._task_accuracy(z, self.task.utility)
        if self.evaluator is not None:
            return self.evaluator.pairs.measure, self.evaluator.tmr_of(funnel)
        if self.identities is not None and (pairs := self.real_pairs()) is not None:
            return pairs.measure, pairs.tmr(z[verification_rows(self.identities)], funnel.config.blocks)
        compare = comparison_for(funnel.config.blocks)
        if self.x.ndim > 2 or (across_methods and self.has_topics(funnel.prepared_shape[0])):
            return "neighbours kept", neighbours_kept(as_features(self.x), z, self.settings.neighbours, compare)
        views = second_views(
            self.x,
            funnel,
            mean_cosine=self.settings.close_pair_cosine,
            cosine_deviation=self.settings.close_pair_deviation,
            within_spread=across_methods,
        )
        return "close pairs kept", close_pairs_kept(z, release_array(funnel, views, seed=1), compare)

    def _score(
        self, z: _Released, readings: list[tuple[_Comparison, AttackResult]], *, across_methods: bool = False
    ) -> Score:
        excesses = [found.excess for _, found in readings] or [0.0]
        released = blinded(z.validation, blocks=z.blinding.blocks)
        measure, utility = self.utility(z.funnel, released, across_methods=across_methods)
        return Score(
            leakage=_leaks(readings),
            excess=max(excesses),
            mean_excess=float(np.mean(excesses)),
            utility=utility,
            utility_measure=measure,
        )

    def score(self, funnel: FunnelBase) -> Score:
        """A quick score, good enough to compare the checkpoints of one run."""
        z = self._release(funnel)
        readings = []
        for asked in self._comparisons(self._sensitive):
            scores = cross_validated(
                z.validation[asked.rows],
                asked.truth,
                len(asked.classes),
                groups=asked.groups,
                names=self.settings.checkpoint_attackers,
                count=_FOLDS,
                settings=self.settings,
                blinding=z.blinding,
            )
            readings.append((asked, attack_result(asked.truth, scores | self._votes(z, asked), asked.groups)))
        return self._score(z, readings)

    def informed_score(self, funnel: FunnelBase) -> Score:
        """By the attackers that hold the training rows, which are the ones that tell closed-form fits apart."""
        z = self._release(funnel)
        readings = []
        for asked in self._comparisons(self._sensitive):
            scores = self._with_training_rows(z, asked)
            if scores:
                readings.append((asked, attack_result(asked.truth, scores, asked.groups)))
        return self._score(z, readings, across_methods=True)

    def _quick_raw_reading(self, asked: _Comparison) -> AttackResult:
        """What quick attackers that hold the training rows read before any funnel."""
        key = ("quick", asked.name, asked.rows.tobytes())
        if key not in self._raw_readings:
            campaign = self._informed_campaigns[asked.name]
            views = Views(campaign.given.known, as_features(self.x[asked.rows]))
            self._raw_readings[key] = attack_result(asked.truth, campaign.scores(views, QUICK), asked.groups)
        return self._raw_readings[key]

    def raw_leakage(self) -> dict[str, Leak]:
        informed = [asked for asked in self._comparisons(self._sensitive) if asked.name in self._informed_campaigns]
        return _leaks([(asked, self._quick_raw_reading(asked)) for asked in informed])

    def _headline(self, z: _Released, asked: _Comparison, by_every_attacker: bool) -> Headline | None:
        scores = cross_validated(
            z.validation[asked.rows],
            asked.truth,
            len(asked.classes),
            groups=asked.groups,
            names=None if by_every_attacker else (*self.settings.checkpoint_attackers, "mlp"),
            count=_FOLDS_FOR_A_LIMIT if by_every_attacker else _FOLDS,
            raw=as_features(self.x[asked.rows]),
            funnel_cells=cells_of(z.funnel, self.x[asked.rows]),
            settings=AUDIT_SETTINGS,
            blinding=z.blinding,
        )
        if asked.name in self.task.sensitive:
            scores |= self._with_training_rows(z, asked)
        if not scores:
            return None
        return summarise(asked.truth, scores, asked.classes, asked.groups, self._known_people(asked))

    def _known_people(self, asked: _Comparison) -> np.ndarray:
        """For each class of these rows, those whom the attackers learn from: here, and among the training rows."""
        people = people_per_class(asked.truth, asked.groups, len(asked.classes))
        if asked.name in self.task.sensitive:
            people += np.bincount(self._trained(asked.name)[1], minlength=len(people)) * (people > 0)
        return people

    @cached_property
    def _raw_readings(self) -> dict[tuple[str, str, bytes], AttackResult]:
        """They are the same for every funnel of a search."""
        return {}

    def _raw_reading(self, asked: _Comparison) -> AttackResult:
        key = ("thorough", asked.name, asked.rows.tobytes())
        if key not in self._raw_readings:
            scores = cross_validated(
                as_features(self.x[asked.rows]),
                asked.truth,
                len(asked.classes),
                groups=asked.groups,
                names=SIDE,
                count=_FOLDS,
            )
            people = self._known_people(asked)
            self._raw_readings[key] = examined(asked.truth, scores, asked.classes, asked.groups, people)
        return self._raw_readings[key]

    def _linkage(self, name: str, training: np.ndarray, validation: np.ndarray, blinding: Blinding) -> Linkage | None:
        trained = self.training_rows.labels[name].where(self.training_rows.known[name], MISSING).numpy()
        rows = linkable_rows(self.codes[name], trained)
        if not len(rows):
            return None
        people = groups_of(trained, len(trained))
        return link(training, people, validation[rows], self.codes[name][rows], blinding=blinding)

    def _doubts(self, z: _Released, known_rows: int) -> list[UnmetPrecondition]:
        width = int(np.prod(z.validation.shape[1:]))
        return list(about_power(known_rows, known_rows, width, "training or validation"))

    def _attacked(self, z: _Released, asked: _Comparison, found: Headline) -> Attacked:
        own_rows = len(asked.rows) * (_FOLDS_FOR_A_LIMIT - 1) // _FOLDS_FOR_A_LIMIT
        in_scope = np.isin(self.source, self.source[asked.rows])
        has_attributes = np.all([self.codes[name] != MISSING for name in self.task.sensitive], 0)
        rare_rows = max(int((in_scope & has_attributes).sum()) - len(asked.rows), 0)
        doubts = self._doubts(z, own_rows + len(z.training))
        return Attacked(asked.name, found.replace(unlabelled_rows=rare_rows), self._raw_reading(asked), doubts)

    def _linkage_check(self, z: _Released, name: str, found: Linkage | None, limit: float) -> Check:
        if found is None:
            return unmeasured(name, "give validation rows of a few hundred new people, with several rows each")
        doubts = [*self._doubts(z, len(z.training)), *about_linkers(found), *about_raw_rows(self._raw_linkage)]
        return judge_linked(name, found, allowed_score(limit, found.chance), doubts)

    @cached_property
    def _raw_linkage(self) -> Linkage | None:
        raw = as_features(self.training_rows.x.numpy()), as_features(self.x)
        return None if self.hidden_people is None else self._linkage(self.hidden_people, *raw, Blinding())

    def _barely_hidden(self, headlines: list[tuple[_Comparison, Headline]], linkage: Linkage | None) -> list[str]:
        """One finding for each attribute, from whichever source shows it."""
        findings = {
            asked.name: finding
            for asked, found in headlines
            if asked.name in self._informed_campaigns
            for finding in barely_hidden(asked.name, found, self._quick_raw_reading(asked))
        }
        if linkage is None or self._raw_linkage is None:
            return list(findings.values())
        return [*findings.values(), *barely_hidden("people", linkage, self._raw_linkage, "link")]

    def membership(self, funnel: FunnelBase) -> Membership | None:
        """Against training rows of the same sources, if these are held out of any: a source is easy to tell."""
        is_alike = np.isin(self.training_rows.source.numpy(), self.source)
        members = self.training_rows.x.numpy()[is_alike if is_alike.any() else slice(None)]
        return infer_membership(funnel, members, self.x) if min(len(members), len(self.x)) >= LEAST_ROWS else None

    def judge(self, funnel: FunnelBase, limit: float | None = None, earlier_rows: np.ndarray | None = None) -> Score:
        """The finished funnel's score. With a limit, every attacker of the audit runs and the gate's rule decides.

        `earlier_rows` are the fingerprints of the rows that trained the run from which this one started.
        """
        z = self._release(funnel)
        labels = self._sensitive if limit is None else labels_under_a_limit(self._sensitive, self.numbers)
        headlines = []
        for asked in self._comparisons(labels, pooled_too=True):
            headline = self._headline(z, asked, by_every_attacker=limit is not None)
            if headline is not None:
                headlines.append((asked, headline))
        score = self._score(z, [(asked, found) for asked, found in headlines if asked.name in self.task.sensitive])
        person = self.hidden_people
        linkage = None if person is None else self._linkage(person, z.training, z.validation, z.blinding)
        if linkage is not None:
            score = score.replace(linkage={self.hidden_people: linkage}, excess=max(score.excess, linkage.excess))
        score = score.replace(barely_hidden=self._barely_hidden(headlines, linkage))
        if limit is None:
            return score
        attacked = [self._attacked(z, asked, found) for asked, found in headlines]
        checks = list(attribute_checks(attacked, self._sensitive, limit))
        if self.hidden_people is not None:
            checks.append(self._linkage_check(z, self.hidden_people, linkage, limit))
        if earlier_rows is not None:
            doubts = list(about_training_rows(np.isin(row_fingerprints(self.x), earlier_rows).mean(), "validation"))
            checks += [undecided("the limit", "was judged after --init-from", doubts)] if doubts else []
        return score.replace(failed_checks=[str(check) for check in checks if check.outcome != "passed"])
