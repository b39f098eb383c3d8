"""One file per model, each a list of the paper's steps. The loop knows none of them by name."""

from dvpf.objectives import club, dispf, genpf, vib
from dvpf.objectives.steps import Objective

OBJECTIVES: dict[str, Objective] = {
    "dispf": dispf.OBJECTIVE,
    "genpf": genpf.OBJECTIVE,
    "vib": vib.OBJECTIVE,
    "club": club.OBJECTIVE,
}
