"""Measure what a funnel must carry to decide safely: which rows it accepts, and how strangers' releases score."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from dvpf.data.screening import is_unit, length_range, row_lengths
from dvpf.data.splits import hold_out, subsample
from dvpf.data.table import Table
from dvpf.inference.releasing import release_array
from dvpf.models.funnel import Funnel, FunnelConfig, InputCheck, VectorFunnel
from dvpf.models.release import FunnelBase
from dvpf.statistics.matching import FIXED_SAME_PERSON_CUT, comparison_for, same_person_cut, score_blocks
from dvpf.statistics.moments import Principal
from dvpf_gallery.funnel import accepted_lengths
from dvpf_gallery.thresholds import Evidence, Impostors, errors_supporting

_MOST_ROWS = 8192
_MOST_IMAGES = 1024
_SAMPLE_BYTES = 2**27

_MOST_AXES = 512
_RIDGE = 0.01  # of the mean variance, added to every direction's
_HELD_OUT_SHARE = 0.2
_ROOM_FOR_OTHER_POPULATIONS = 2.0  # times the distance that 99 % of new rows stay within
_ROOM_FOR_FEW_PEOPLE = 20  # divided by their number, since a few understate that distance
_MOST_ROOM = 5.5  # times their median distance
_SHARE_OF_ONE_MODEL = 0.99

_MOST_PEOPLE = 4000
_MOST_HELD_OUT_PEOPLE = 1000
_RATES = [float(f"{digit}e-{power}") for power in range(6, 0, -1) for digit in (1, 2, 5)]
_RATE_TO_COMPARE_AT = 0.01


@dataclass(frozen=True)
class Sample:
    x: np.ndarray
    people: np.ndarray  # a number for each row's person

    @classmethod
    def of(cls, table: Table, rows: np.ndarray, people: np.ndarray) -> "Sample":
        """Sample from the table's sorted `rows`. `people` numbers the person of every row of the table."""
        most = _MOST_ROWS if table.images is None else _MOST_IMAGES
        rows = rows[subsample(len(rows), min(most, _SAMPLE_BYTES // table.row_bytes), 0)]
        return cls(table.take(rows), people[rows])


def _distance_limit(check: InputCheck, new_rows: Tensor, people: int) -> float:
    """Return a limit halfway from new rows of this model to those rows turned at random, as another model's are."""
    width, rank = check.axes.shape
    median, high = check.distances(new_rows).quantile(torch.tensor([0.5, 0.99])).tolist()
    mean_precision = (check.precisions[:-1].sum() + (width - rank) * check.precisions[-1]) / width
    origin = check.distances(torch.zeros(1, width))  # turned rows lie around it, and spread evenly in all directions
    turned = float(origin + (new_rows * check.scale).square().mean() * mean_precision)
    # Pixels and counts have a far longer tail than a face model's rows, and need room for it.
    far_tail = _ROOM_FOR_OTHER_POPULATIONS * high**2 / max(median, _RIDGE)
    limit = min((median + turned) / 2, max(_MOST_ROOM * median, far_tail))
    return max(limit, (_ROOM_FOR_OTHER_POPULATIONS + _ROOM_FOR_FEW_PEOPLE / people) * high)


def _fit_input_check(funnel: VectorFunnel, sample: Sample) -> InputCheck | None:
    """Fit the check, with a limit from held-out people: rows lie closer to a covariance that they helped to make."""
    x = funnel.as_trained(torch.tensor(sample.x))
    held = hold_out(sample.people, _HELD_OUT_SHARE, seed=0)
    if not 0 < held.sum() < len(x) - 1:
        held = hold_out(np.arange(len(x)), _HELD_OUT_SHARE, seed=0)
    fitted, width = x[~held], x.shape[1]
    if not held.any() or (fitted == fitted[0]).all():
        return None
    principal = Principal.fit([fitted], tuple(fitted.shape), "The rows", noise_floor=_RIDGE / 100)
    axes = F.normalize(principal.basis[:, :_MOST_AXES], dim=0)
    check = InputCheck(width, axes.shape[1])
    check.center, check.axes = principal.center, axes.contiguous()
    check.scale = fitted.var(0).mean().rsqrt()[None]
    variances = (((fitted - check.center) * check.scale) @ axes).var(0)
    others = (width - variances.sum()).clamp_min(0) / max(width - len(variances), 1)
    check.precisions = 1 / (torch.cat([variances, others[None]]) + _RIDGE)
    stored = None if funnel.config.normalizes_input else (funnel.config.population or {}).get("lengths")
    low, high = accepted_lengths(*(stored or length_range(row_lengths(x.numpy()))))
    distance = _distance_limit(check, x[held], len(np.unique(sample.people[held])))
    check.limits = torch.tensor([distance, high, -low])
    return check


def acceptance(sample: Sample) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that says which rows a funnel will accept once it is trained on rows like these."""
    has_unit_rows = bool(is_unit(np.array(length_range(row_lengths(sample.x)))).all())
    funnel = Funnel(FunnelConfig(input_dim=sample.x.shape[1], hidden_sizes=(), normalizes_input=has_unit_rows))
    add_input_check(funnel, sample)
    return lambda x: funnel.accepts(x).numpy()


def _seeming_one_person(funnel: FunnelBase, x: np.ndarray) -> np.ndarray:
    """Say whether each two raw rows are too alike to be of two people. Public data sets repeat people unnamed."""
    if not isinstance(funnel, VectorFunnel) or (check := funnel.input_check) is None:
        return np.zeros((len(x), len(x)), bool)
    axes, precisions = check.axes.cpu(), check.precisions[:-1].cpu()
    whitened = (funnel.as_trained(torch.tensor(x)) - check.center.cpu()) @ axes * precisions.sqrt()
    rank = int((precisions < 1 / (2 * _RIDGE)).sum())
    cut = max(same_person_cut(rank), FIXED_SAME_PERSON_CUT)
    return np.concatenate([block.numpy() > cut for _, block in score_blocks(whitened, whitened)])


def _impostors_among(funnel: FunnelBase, sample: Sample, most_people: int) -> Impostors | None:
    """Measure impostor scores on one row of each person, so that the pairs are nearly independent."""
    firsts = np.unique(sample.people, return_index=True)[1]
    x = sample.x[firsts[subsample(len(firsts), most_people, 0)]]
    is_impostor = np.triu(np.ones((len(x), len(x)), bool), 1)
    if len(firsts) == len(sample.people):  # otherwise the people are named, and a look-alike is a real impostor
        is_impostor &= ~_seeming_one_person(funnel, x)
    z = release_array(funnel, x, seed=0)
    blocks = score_blocks(z, z, comparison_for(funnel.config.blocks))
    scores = np.sort(np.concatenate([block.numpy()[is_impostor[at : at + len(block)]] for at, block in blocks]))
    scores = scores.clip(-1, 1)
    errors = {rate: errors_supporting(rate, len(scores)) for rate in _RATES}
    thresholds = {rate: float(scores[-1 - allowed]) for rate, allowed in errors.items() if allowed >= 0}
    if not thresholds:
        return None
    return Impostors(thresholds, float(scores.mean()), min(float(scores.std()), 1.0), len(scores))


def _measure_impostors(funnel: FunnelBase, sample: Sample, held_out: Sample | None) -> Impostors | None:
    """Measure on the fit's rows, and add how far held-out people, who are too few for low rates, score above them."""
    found = _impostors_among(funnel, sample, _MOST_PEOPLE)
    new = held_out and _impostors_among(funnel, held_out, _MOST_HELD_OUT_PEOPLE)
    if not found or not new or not new.supports(_RATE_TO_COMPARE_AT):
        return found
    gap = max(new.threshold(_RATE_TO_COMPARE_AT) - found.threshold(_RATE_TO_COMPARE_AT), 0)
    return replace(found, thresholds={rate: min(value + gap, 1.0) for rate, value in found.thresholds.items()})


def _has_check_for(funnel: VectorFunnel, sample: Sample) -> bool:
    return funnel.input_check is not None and bool(funnel.accepts(sample.x).float().mean() >= _SHARE_OF_ONE_MODEL)


def add_input_check(funnel: FunnelBase, sample: Sample) -> None:
    """Give a funnel for vectors an input check, unless its own suits the rows."""
    if isinstance(funnel, VectorFunnel) and not _has_check_for(funnel, sample):
        funnel.set_input_check(_fit_input_check(funnel, sample))


def add_evidence(funnel: FunnelBase, sample: Sample, held_out: Sample | None = None) -> None:
    """Give the funnel impostor scores, and an input check unless its own suits the rows. Its fingerprint stays."""
    add_input_check(funnel, sample)
    found = _measure_impostors(funnel, sample, held_out)
    by_rate = {f"{rate:g}": value for rate, value in found.thresholds.items()} if found else {}
    funnel.record("impostors", {**asdict(found), "thresholds": by_rate} if found else None)


def evidence_of(funnel: FunnelBase) -> Evidence:
    """Return the impostor scores and thresholds that were measured on the funnel's present weights."""
    return Evidence.from_json({"impostors": funnel.measured("impostors"), "thresholds": funnel.audited_thresholds()})
