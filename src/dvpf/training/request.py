"""What a call of `train` asks for, checked once."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dvpf.data.labels import person_column
from dvpf.data.names import column_key
from dvpf.errors import DvpfError
from dvpf.models.release import ReleaseConfig
from dvpf.training import run_folder
from dvpf.training.recipes import Settings, read_recipe_file


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments that decide a fit. `dvpf.train` describes them."""

    sensitive: list[str] = field(default_factory=list)
    recipe: Any = "default"
    flags: Settings = field(default_factory=dict)  # those given that replace settings of the recipe
    utility: str | None = None
    identity: str | None = None
    max_leakage: float | None = None
    min_tmr: float | None = None
    backbone: str | os.PathLike[str] | None = None
    backbone_layer: str | None = None
    init_from: str | os.PathLike[str] | None = None
    epsilon: float | None = None
    delta: float | None = None
    seed: int = 0
    blind: bool = False
    license: str | None = None
    classes: dict[str, list[str]] = field(default_factory=dict)  # by column, where a model has numbered them already
    begun_with: Settings = field(default_factory=dict)  # the saved recipe of the run that is resumed

    def __post_init__(self) -> None:
        try:
            ReleaseConfig(epsilon=self.epsilon, delta=self.delta)
        except ValueError as error:
            raise DvpfError("Give --epsilon above 0 together with --delta between 0 and 1.") from error
        if self.utility is not None and column_key(self.utility) in map(column_key, self.sensitive):
            raise DvpfError(
                f"{self.utility!r} is both --utility and --sensitive. A funnel cannot keep and hide one column."
            )
        if self.max_leakage is not None and not 0 <= self.max_leakage < 1:
            raise DvpfError(
                f"--max-leakage is a share, such as 0.10 for 10 points above chance, not {self.max_leakage}."
            )
        if self.min_tmr is not None and (not 0 < self.min_tmr <= 1 or self.utility):
            raise DvpfError("--min-tmr is a share, such as 0.95, and is for funnels without --utility.")

    @property
    def person(self) -> str | None:
        """The one among the sensitive columns that names the person."""
        return person_column(self.sensitive, self.identity)

    @property
    def limits(self) -> dict[str, float | None]:
        return {"max_leakage": self.max_leakage, "min_tmr": self.min_tmr}

    @property
    def is_search(self) -> bool:
        return self.max_leakage is not None or self.min_tmr is not None

    def resuming(self, folder: Path) -> "Request":
        """Return the request with the saved recipe and the limits of the run in `folder`.

        A limit that is left out still holds. It may change only after the search has failed to meet it.
        """
        has_recipe = (folder / run_folder.RECIPE).exists()
        request = replace(self, begun_with=read_recipe_file(folder / run_folder.RECIPE) if has_recipe else {})
        has_trials = (folder / run_folder.TRIALS).exists()
        stored = run_folder.read_limits(folder)
        if not stored:
            if has_trials and not self.is_search:
                raise DvpfError(f"{folder} was started with --max-leakage or --min-tmr. Repeat the first command.")
            return request
        stored = {name: stored.get(name) for name in self.limits}
        limits = stored | {name: limit for name, limit in self.limits.items() if limit is not None}
        has_failed = (folder / run_folder.BEST_FOUND).exists() and not has_trials
        if not has_failed:
            run_folder.check_same_settings(folder, stored, limits)
        return replace(request, max_leakage=limits["max_leakage"], min_tmr=limits["min_tmr"])
