"""Judge a finished funnel on the validation rows, and hold it to --max-leakage by the same rule as an audit's gate."""

from collections.abc import Iterator, Mapping

import numpy as np

from dvpf.attacks import limits
from dvpf.attacks.linkage import link, linkable_rows
from dvpf.attacks.preconditions import (
    UnmetPrecondition,
    about_linkers,
    about_power,
    about_raw_rows,
    about_training_rows,
)
from dvpf.attacks.results import Check, Headline, Linkage
from dvpf.attacks.scoring import summarise
from dvpf.attacks.views import Blinding, as_features
from dvpf.data.labels import MISSING, Labels, Numbers
from dvpf.data.splits import groups_of
from dvpf.errors import listing
from dvpf.inference.releasing import cells_of
from dvpf.models.release import FunnelBase
from dvpf.training.hiding import barely_hidden
from dvpf.training.scores import Score
from dvpf.training.validation import FOLDS, Releases, Target, Validation
from dvpf_gallery.fitted import row_fingerprints

_FOLDS_FOR_A_LIMIT = 4
_WHO = "validation people"
_RANGES = "{} (in the audit's ranges)"
_ABOVE_MEDIAN = "{} (above the median)"
_EXACT = "{} (exact values)"


def _labels_of_a_number(name: str, numbers: Numbers, classes: Labels) -> dict[str, Labels]:
    """Return the further labels by which an audit attacks a number, whatever --bins the fit was given."""
    is_known = ~np.isnan(numbers.values)
    distinct = np.unique(numbers.values[is_known])
    if len(distinct) < 2:
        return {}
    is_above = numbers.values > np.nanmedian(numbers.values)
    found = {_ABOVE_MEDIAN.format(name): Labels(["below", "above"], np.where(is_known, is_above, MISSING))}
    ranges = numbers.ranges()
    if not numbers.may_be_codes and len(ranges.classes) != len(classes.classes):
        found[_RANGES.format(name)] = ranges
    if numbers.has_exact_classes and len(distinct) > len(classes.classes):
        codes = np.where(is_known, np.searchsorted(distinct, numbers.values), MISSING)
        found[_EXACT.format(name)] = Labels([f"{value:g}" for value in distinct], codes)
    return found


def _headlines(validation: Validation, z: Releases, has_limit: bool) -> dict[Target, Headline]:
    """Attack each attribute. Under a limit every attacker runs, also on combinations and on the numbers' labels."""
    labels = validation.sensitive
    if has_limit:
        labels |= limits.joint_labels(labels)
        for name, numbers in validation.numbers.items():
            labels |= _labels_of_a_number(name, numbers, labels[name])
    headlines = {}
    for target in validation.targets(labels, pooled_too=True):
        scores = target.cross_validated(
            z.validation[target.rows],
            names=None if has_limit else (*validation.settings.checkpoint_attackers, "mlp"),
            count=_FOLDS_FOR_A_LIMIT if has_limit else FOLDS,
            raw=as_features(target.x),
            funnel_cells=cells_of(z.funnel, target.x),
            blinding=z.blinding,
        )
        if target.name in validation.task.sensitive:
            scores |= target.informed_scores(z)
        if scores:
            headlines[target] = summarise(target.truth, scores, target.classes, target.groups, target.known_people())
    return headlines


def _linkages(validation: Validation, z: Releases) -> tuple[Linkage, Linkage] | None:
    """Return how well the hidden people are linked in their releases, and in the raw rows, if any can be linked."""
    name, training = validation.hidden_people, validation.training_rows
    if name is None:
        return None
    trained = training.labels[name].where(training.known[name], MISSING).numpy()
    rows = linkable_rows(validation.codes[name], trained)
    if not len(rows):
        return None
    known, asked = groups_of(trained, len(trained)), validation.codes[name][rows]
    raw = link(as_features(training.x.numpy()), known, as_features(validation.x)[rows], asked, blinding=Blinding())
    return link(z.training, known, z.validation[rows], asked, blinding=z.blinding), raw


def _about_power(z: Releases, own_rows: int = 0) -> list[UnmetPrecondition]:
    rows = own_rows + len(z.training)
    return list(about_power(rows, rows, z.validation[0].size, "training or validation"))


def _checks_of(validation: Validation, z: Releases, target: Target, found: Headline, limit: float) -> Iterator[Check]:
    sensitive = list(validation.task.sensitive)
    in_scope = np.isin(validation.source, validation.source[target.rows])
    has_attributes = np.all([validation.codes[name] != MISSING for name in sensitive], 0)
    found = found.replace(unlabelled_rows=max(int((in_scope & has_attributes).sum()) - len(target.rows), 0))
    unmet = _about_power(z, len(target.rows) * (_FOLDS_FOR_A_LIMIT - 1) // _FOLDS_FOR_A_LIMIT)
    for name in sensitive:
        if target.name == _ABOVE_MEDIAN.format(name):
            yield from limits.judge_number(name, limit, found, None, _WHO)
        elif target.name == _EXACT.format(name):
            yield from limits.judge_number(name, limit, None, found, _WHO)
        elif target.name in (name, _RANGES.format(name)):
            yield limits.judge_attack(target.name, found, limit, target.raw, unmet, _WHO)
    if target.name in limits.combinations_of(sensitive):
        yield limits.judge_combination(target.name, found, limit, target.raw, unmet, _WHO)


def _unmeasured(sensitive: Mapping[str, Labels], measured: set[str]) -> Iterator[Check]:
    for name in (*sensitive, *limits.combinations_of(list(sensitive))):
        if name not in measured:
            yield limits.unmeasured(name, "give a few hundred validation rows or more, with a hundred of each class")
    for name, column in sensitive.items():
        absent = [label for label, count in zip(column.classes, column.counts(), strict=True) if not count]
        if absent and name in measured:
            yield limits.unmeasured(f"the class {listing(absent, 3)} of {name}", "give validation rows of every class")


def _linkage_check(name: str, z: Releases, linkages: tuple[Linkage, Linkage] | None, limit: float) -> Check:
    if linkages is None:
        return limits.unmeasured(name, "give validation rows of a few hundred new people, with several rows each")
    found, raw = linkages
    unmet = [*_about_power(z), *about_linkers(found), *about_raw_rows(raw)]
    return limits.judge_linked(name, found, limits.allowed_score(limit, found.chance), unmet)


def judge(validation: Validation, funnel: FunnelBase, limit: float | None, earlier_rows: np.ndarray | None) -> Score:
    """Return the finished funnel's score, with what it barely hides and the checks of any limit that it fails.

    `earlier_rows` are the fingerprints of the rows that trained the run from which this one started.
    """
    z = validation.release(funnel)
    headlines = _headlines(validation, z, has_limit=limit is not None)
    score = validation.summary(z, {one: found for one, found in headlines.items() if one.name in validation.sensitive})
    by_attribute = {  # one finding for each, from whichever source shows it
        target.name: finding
        for target, found in headlines.items()
        if target.quickly_raw
        for finding in barely_hidden(target.name, found, target.quickly_raw)
    }
    findings = list(by_attribute.values())
    if linkages := _linkages(validation, z):
        linked = linkages[0]
        score = score.replace(linkage={validation.hidden_people: linked}, excess=max(score.excess, linked.excess))
        findings += barely_hidden("people", *linkages, "link")
    score = score.replace(barely_hidden=findings)
    if limit is None:
        return score
    checks = [check for pair in headlines.items() for check in _checks_of(validation, z, *pair, limit)]
    checks += _unmeasured(validation.sensitive, {target.name for target in headlines})
    if validation.hidden_people is not None:
        checks.append(_linkage_check(validation.hidden_people, z, linkages, limit))
    seen = 0 if earlier_rows is None else np.isin(row_fingerprints(validation.x), earlier_rows).mean()
    if unmet := list(about_training_rows(seen, "validation")):
        checks.append(limits.undecided("the limit", "was judged after --init-from", unmet))
    return score.replace(failed_checks=[str(check) for check in checks if check.outcome != "passed"])
