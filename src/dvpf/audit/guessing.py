"""Guess the labels that an audit's rows lack, and widen the figures that rest on them. See docs/audit.md."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.linear_model import LogisticRegression

from dvpf.attacks.limits import combinations_of
from dvpf.attacks.preconditions import MANY_CLASSES
from dvpf.attacks.results import AttackResult, Headline
from dvpf.attacks.scoring import attack_result
from dvpf.attacks.suite import attack
from dvpf.attacks.views import Views
from dvpf.audit.measurements import WITH_REFERENCE, Guesser, Measurements
from dvpf.data.labels import MISSING, Labels, read_attribute, read_identities, read_in_ranges
from dvpf.data.screening import not_failed
from dvpf.data.splits import groups_of, hold_out, subsample
from dvpf.data.table import Table, concatenate, with_spans
from dvpf.errors import DvpfError
from dvpf.runtime import status

_CLASSIFIERS = ("linear", "mlp", "weighted_neighbours")  # a linear one alone can fall to chance in another population
_MOST_ROWS = 40_000
_HELD_OUT_SHARE = 0.15  # half to weigh the classifiers, and half to measure the result
_LEAST_ROWS = 200
_LEAST_ROWS_TO_ESTIMATE_ON = 100
_READ_AMONG_ERRORS = 0.2  # the least gain allowed for, as a share of the trust that the guesser lacks


class CannotGuess(DvpfError):
    """The reference does not teach an attribute."""


def model_labelled(name: str) -> str:
    """Name a guessed column. Every figure takes its name from there, so none can pass for one by true labels."""
    return f"{name} (model-labelled)"


def _labels_in(reference: Table, name: str) -> Labels:
    return read_in_ranges([reference], name) or read_attribute([reference], name, may_have_gaps=True)


def _as_column(labels: Labels) -> pa.ChunkedArray:
    return pa.chunked_array([pa.array(labels.classes).take(pa.array(labels.codes, mask=labels.codes == MISSING))])


def for_attackers(reference: Table, names: Mapping[str, str]) -> Table:
    """Keep only these columns of the reference, each under the name by which it is attacked."""
    columns = {
        attacked: reference.column(name) if attacked == name else _as_column(_labels_in(reference, name))
        for name, attacked in names.items()
        if reference.find(name)
    }
    return replace(reference, columns=columns)


def guess_labels(reference: Table, name: str, tables: Sequence[Table]) -> tuple[list[Table], Guesser]:
    """Return the tables with a `model_labelled` column, and how far its guesses can be trusted."""
    labels = _labels_in(reference, name)
    classes = len(labels.classes)
    rows = np.flatnonzero((labels.codes != MISSING) & not_failed(reference))
    if len(rows) < _LEAST_ROWS or classes > MANY_CLASSES:
        raise DvpfError(
            f"{reference.name} has {len(rows):,} rows in {classes:,} classes of {name!r}. Give a --reference of "
            f"thousands of rows, in at most {MANY_CLASSES} classes."
        )
    rows = rows[subsample(len(rows), _MOST_ROWS, 0)]
    x = reference.take(rows)
    y = labels.codes[rows]
    people = groups_of(read_identities([reference]), len(reference))[rows]
    is_held = hold_out(people, _HELD_OUT_SHARE, 0, y)
    truth = y[is_held]
    is_judged = hold_out(people[is_held], 0.5, 0, truth)
    too_weak = CannotGuess(
        f"A model of {reference.name} does not guess {name!r} clearly better than chance. Check that its labels belong "
        "to its rows, or give a larger --reference."
    )
    if min(len(np.unique(truth[side])) for side in (is_judged, ~is_judged)) < 2:
        raise too_weak

    with status(f"Guessing {name}"):
        views = Views(x[~is_held], np.concatenate([x[is_held], concatenate(tables, name).load()]))
        scores = np.hstack(list(attack(views, y[~is_held], classes, _CLASSIFIERS, groups=people[~is_held]).values()))
    of_held, of_own = np.split(scores, [len(truth)])
    stack = LogisticRegression(max_iter=1000, class_weight="balanced").fit(of_held[~is_judged], truth[~is_judged])
    judged = np.zeros((is_judged.sum(), classes))
    judged[:, stack.classes_] = stack.predict_proba(of_held[is_judged])
    found = attack_result(truth[is_judged], {name: judged}, people[is_held][is_judged])
    if not found.is_above_chance:
        raise too_weak

    labelled = []
    sureness = [judged.max(1).mean()]
    for span, table in with_spans(tables):
        guessed = _as_column(Labels(labels.classes, stack.predict(of_own[span])))
        labelled.append(replace(table, columns={**table.columns, model_labelled(name): guessed}))
        if len(table) >= _LEAST_ROWS_TO_ESTIMATE_ON:
            sureness.append(stack.predict_proba(of_own[span]).max(1).mean())
    # It is taken to lose as much accuracy on other rows as it loses confidence, and its own margin of error.
    lead = found.excess - (sureness[0] - min(sureness)) - (found.at_most - found.strongest)
    guesser = Guesser(
        attribute=name,
        reference=Path(reference.name).name,
        chance=found.chance,
        accuracy=found.strongest,
        least_accuracy=found.chance + max(lead, 0),
    )
    return labelled, guesser


def _trust(guesser: Guesser) -> float:
    """Return the share of a lead over chance that is left when it is scored against these guesses."""
    return (guesser.least_accuracy - guesser.chance) / (1 - guesser.chance)


def _widened(interval: tuple[float, float], chance: float, trust: float) -> tuple[float, float]:
    """Return the interval by true labels.

    Wrong guesses dilute a lead by up to `trust`, and a funnel may hide just what the guesser sees. They also inflate a
    lead, the more so the nearer the attacker comes to being the guesser.
    """
    room = 1 - chance
    low, high = ((end - chance) / room for end in interval)
    lowest = low - (1 - trust) * low**2
    highest = max(abs(high) / trust, high + _READ_AMONG_ERRORS * (1 - trust) / room) if trust else 1
    return max(chance + room * lowest, 0), min(chance + room * highest, 1)


def _allowing(found: Any, trust: float) -> Any:
    """Widen the bounds of every attack in a result."""
    if isinstance(found, list):
        return [_allowing(one, trust) for one in found]
    if not hasattr(found, "measured"):
        return found
    found = found.replace(**{key: _allowing(value, trust) for key, value in found.measured().items()})
    if not isinstance(found, AttackResult):
        return found
    at_least, at_most = _widened((found.at_least, found.at_most), found.chance, trust)
    found = found.replace(at_least=at_least, at_most=at_most, is_model_labelled=True)
    if worst := found.worst_class:
        advantages = (worst.advantage_at_least, worst.recall - worst.false_positive_rate)
        least, most = _widened(advantages, 0, trust)
        found = found.replace(worst_class=worst.replace(advantage_at_least=least, advantage_at_most=most))
    if isinstance(found, Headline):
        attackers = {
            name: score.replace(interval=_widened(score.interval, found.chance, trust))
            for name, score in found.attackers.items()
        }
        # Attackers who learnt from the guesser's own rows share its errors, so they do not vouch for the lower end.
        of_own_rows = max(score.interval[0] for name, score in attackers.items() if not name.endswith(WITH_REFERENCE))
        low, high = attackers[found.strongest_attacker].interval
        found = found.replace(attackers=attackers, interval=(min(low, of_own_rows), high))
    return found


def allowing_for_guesses(found: Measurements, guessers: Mapping[str, Guesser]) -> Measurements:
    """Widen every figure of leakage that was scored against guessed labels."""
    made_of = {name: (name,) for name in found.leakage} | combinations_of(list(found.leakage))

    def allowing(name: str, result: AttackResult) -> Any:
        trusts = [_trust(guessers[part]) for part in made_of[name] if part in guessers]
        return _allowing(result, math.prod(trusts)) if trusts else result

    return found.replace(
        leakage={name: allowing(name, result) for name, result in found.leakage.items()},
        joint={name: allowing(name, result) for name, result in found.joint.items()},
    )
