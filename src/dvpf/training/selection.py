"""Choose among candidates: designs, widths, weights or checkpoints. A method proposes them, and gives the rule."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np

from dvpf.arguments import Count, Share, Weight
from dvpf.runtime import from_main_rank
from dvpf.training.checkpoint import snapshot
from dvpf.training.loop import Figures, Loop
from dvpf.training.scores import Score
from dvpf.training.validation import Validation

Candidate = TypeVar("Candidate")


@dataclass(frozen=True)
class CheckSettings:
    """Which rows validate a fit, and how its candidates are compared.

    `held_out_share` of each source is held out: up to `held_out_to_check` rows for a mixture, and `held_out_to_tune`
    for checkpoints or a search. `later_checkpoints` face the attackers, beside the start.
    """

    held_out_share: Share = 0.15
    # Rows held out of each source. A mixture gains from every row, and its candidates differ by far more than noise.
    held_out_to_check: Count = 1000
    held_out_to_tune: Count = 3000
    most_validation_rows: Count = 8000
    # Differences this small are within the sampling error of a validation set.
    leakage_tie: float = 0.01
    utility_tie: float = 0.01
    most_utility_lost: Weight = 0.02  # matching mixtures can drop the very directions that matter, such as topics
    later_checkpoints: Count = 6


@dataclass(frozen=True)
class Bracket(Generic[Candidate]):
    """Where a search stands: the rungs that are left, between the nearest that failed and the nearest that passed."""

    failed: Candidate | None
    untried: Sequence[Candidate]
    passed: Candidate | None

    def middle(self) -> Candidate | None:
        return self.untried[len(self.untried) // 2]


@dataclass(frozen=True)
class Selector(Generic[Candidate]):
    """Scores each candidate once, and records the scores in the order in which they were asked for."""

    evaluate: Callable[[Candidate], Score]
    scores: dict[Candidate, Score] = field(default_factory=dict)
    on_every_rank: bool = True

    def score(self, candidate: Candidate) -> Score:
        if candidate not in self.scores:
            score = self.evaluate(candidate)
            self.scores[candidate] = from_main_rank(score) if self.on_every_rank else score
        return self.scores[candidate]

    def record(self, name: str) -> list[dict[str, Any]]:
        """Return the scores for run.json, each with its candidate under `name`."""
        return [{name: candidate, **score.to_json()} for candidate, score in self.scores.items()]

    def best(self, improves: Callable[[Score, Score], bool]) -> Candidate:
        """Return the winner when each scored candidate in turn replaces the best so far if it `improves` on that."""
        best, *others = self.scores
        for candidate in others:
            if improves(self.scores[candidate], self.scores[best]):
                best = candidate
        return best

    def search(
        self,
        ladder: Sequence[Candidate],
        passes: Callable[[Score], bool],
        propose: Callable[[Bracket[Candidate]], Candidate | None] = Bracket.middle,
    ) -> Candidate | None:
        """Return the lowest rung that was found to pass, on a ladder whose upper rungs pass and whose lower ones fail.

        Each score costs a fit, so `propose` picks the next rung to try, or None to be content. By default it bisects.
        """
        while True:
            tried = {ladder.index(candidate): passes(score) for candidate, score in self.scores.items()}
            high = min((rung for rung, has_passed in tried.items() if has_passed), default=len(ladder))
            low = max((rung for rung in tried if rung < high), default=-1)
            bracket = Bracket(
                failed=ladder[low] if low in tried else None,
                untried=ladder[low + 1 : high],
                passed=ladder[high] if high in tried else None,
            )
            candidate = propose(bracket) if bracket.untried else None
            if candidate is None:
                return bracket.passed
            self.score(candidate)


def improves(candidate: Score, best: Score, start: Score, settings: CheckSettings) -> bool:
    """Whether a checkpoint leaks less than the start at the start's utility, and least so far. A tie goes to it."""
    if candidate.utility < start.utility - settings.utility_tie or candidate.excess > start.excess:
        return False
    return candidate.mean_excess < min(best.mean_excess + settings.leakage_tie, start.mean_excess)


def select_checkpoint(validation: Validation, settings: CheckSettings, enough_utility: float, loop: Loop) -> Figures:
    """Score the loop's encoder at a few of its updates, and set the weights aside whenever they are the best so far.

    A start that keeps more than `enough_utility` may give the excess up for less leakage.
    """
    progress = loop.progress
    if progress.update not in np.linspace(loop.warmup, loop.total, settings.later_checkpoints + 1).astype(int):
        return {}
    earlier = {stored["update"]: Score.model_validate(stored) for stored in progress.candidates}
    selector = Selector(lambda _: validation.score(loop.model.funnel), earlier, on_every_rank=False)
    score = selector.score(progress.update)
    start = next(iter(selector.scores.values()))
    start = start.replace(utility=min(start.utility, enough_utility))
    chosen = selector.best(lambda candidate, best: improves(candidate, best, start, settings))
    progress.candidates = selector.record("update")
    progress.chosen = list(selector.scores).index(chosen)
    if chosen == progress.update:
        loop.best = snapshot(loop.model.networks)
    return score.metrics()
