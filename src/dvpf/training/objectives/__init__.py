"""One file per model, each a list of the paper's steps. The loop knows none of them by name."""

from dvpf.training.objectives import club, dispf, genpf, mixture, unlink, vib
from dvpf.training.objectives.steps import Objective

OBJECTIVES: dict[str, Objective] = {
    "mixture": mixture.OBJECTIVE,
    "dispf": dispf.OBJECTIVE,
    "genpf": genpf.OBJECTIVE,
    "vib": vib.OBJECTIVE,
    "club": club.OBJECTIVE,
    "unlink": unlink.OBJECTIVE,
}
