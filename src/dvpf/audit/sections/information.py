"""How many bits the vectors hold about each named attribute."""

import torch

from dvpf.attacks.results import Result
from dvpf.attacks.views import shrink
from dvpf.audit.evidence import Attribute
from dvpf.audit.information import LOWER_BOUND, figure, posterior_information
from dvpf.audit.measurements import Figure
from dvpf.audit.mine import class_hints, mine
from dvpf.audit.representation import Representation
from dvpf.audit.section import Section
from dvpf.data.splits import subsample

_MINE_ROWS = 20_000
_MINE_IMAGE_SIDE = 32
_NO_BITS = 0.005


class Information(Result):
    information: dict[str, Figure] = {}


def mine_figures(vectors: Representation, name: str) -> dict[str, Figure]:
    """MINE's estimate for a label, with each of the two critics."""
    views = vectors.views.on_device
    codes = (vectors.data.parts[part].labels[name].codes for part in ("attack", "test"))
    y, truth = (torch.from_numpy(side).to(views.device) for side in codes)
    rows = subsample(len(y), _MINE_ROWS, 0)
    flat = views.plain if views.plain[0].shape[1] == views.white[0].shape[1] else views.white
    grid = flat
    if vectors.arrays["attack"].ndim == 4:
        known, query = (shrink(vectors.arrays[part], _MINE_IMAGE_SIDE) for part in ("attack", "test"))
        grid = known.to(views.device), query.to(views.device)
    groups = vectors.data.parts["attack"].groups[rows]
    classes = int(max(y[rows].max(), truth.max())) + 1
    hints = class_hints(views.white[0][rows], y[rows], views.white[1], classes, groups)
    return {
        f"mine_{critic}": figure(mine(known[rows], y[rows], query, truth, critic, groups, hints), LOWER_BOUND)
        for critic, (known, query) in (("mlp", flat), ("cnn", grid))
    }


def measure_information(attribute: Attribute) -> Information:
    headline = attribute.headline
    figures = posterior_information(attribute.scores, attribute.truth, attribute.people)
    for key, estimate in mine_figures(attribute.side.vectors, attribute.name).items():
        missed = estimate.value < max(figures["classifier_bound"].value / 2, _NO_BITS)
        if missed and headline.interval[0] > headline.chance:
            note = f"failed to find the leak, which an attacker reads at {headline.strongest:.1%}"
            estimate = Figure(**estimate.measured(), note=note)
        figures[key] = estimate
    return Information(information=figures)


SECTION = Section[dict[str, Information]](
    name="information", inside="leakage", order=70, result=dict[str, Information], measure_attribute=measure_information
)
