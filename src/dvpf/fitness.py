"""Whether rows are like those that a funnel was fitted on."""

import numpy as np
import torch

from dvpf.models.release import FunnelBase
from dvpf.statistics.population import is_unlike

POPULATION_ROWS = 4096


def unlike_training(funnel: FunnelBase, name: str, x: np.ndarray, people: np.ndarray) -> list[str]:
    """A warning if the rows come from another population. Funnels that stored no description give none."""
    sources = (funnel.config.population or {}).get("sources", [])
    if not sources:
        return []
    prepared = funnel.prepare(torch.tensor(x, device=funnel.device)).cpu()
    if not is_unlike(sources, prepared, people):
        return []
    return [
        f"The rows of {name} differ from the population that the funnel was fitted on, and it hides far less on such "
        "rows. Train it again with rows like these as --unlabelled; they need no labels."
    ]
