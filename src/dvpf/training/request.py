"""What a call of `train` asks for, checked once."""

import os
from dataclasses import dataclass, field
from typing import Any

from dvpf.data.importers.choice import column_key
from dvpf.data.labels import person_column
from dvpf.errors import DvpfError, warn
from dvpf.models.release import ReleaseConfig
from dvpf.training.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class Request:
    """`dvpf.train` describes the fields. `overrides` are the flags that replace settings of the recipe."""

    sensitive: list[str]
    recipe: Any = "default"
    overrides: dict[str, Any] = field(default_factory=dict)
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
    resumed_format: int | None = None  # of the recipe of the run being resumed, which says what `default` meant
    resumes_a_projection: bool = False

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
    def model(self) -> str | None:
        return self.overrides.get("model")

    @property
    def person(self) -> str | None:
        """The one among the sensitive columns that names the person."""
        return person_column(self.sensitive, self.identity)

    @property
    def is_search(self) -> bool:
        return self.max_leakage is not None or self.min_tmr is not None

    def _check_blinding(self, recipe: Recipe) -> None:
        if self.blind and not recipe.blinds:
            raise DvpfError(
                "--blind is for vectors without --utility, and for the default recipe or one that extends it. "
                "Run `dvpf embed` on images first."
            )
        if "blinding" in self.overrides and not recipe.blinds:
            raise DvpfError("--blocks is for the blinded funnel. Add --blind.")
        if recipe.blinds and recipe.model != "mixture":
            raise DvpfError(f"A blinded funnel is not trained by --model {recipe.model}. Leave one of the two out.")
        if recipe.blinds and self.person is not None:
            raise DvpfError(f"A blinded funnel keeps who a row is of, so it cannot hide {self.person!r}.")

    def check_against(self, recipe: Recipe) -> None:
        objective = recipe.objective
        self._check_blinding(recipe)
        if not self.sensitive and self.max_leakage is not None:
            raise DvpfError("--max-leakage needs labels to measure leakage on. Name their column with --sensitive.")
        if not self.sensitive and objective.needs_sensitive and not recipe.blinds:
            raise DvpfError("Name the column to hide with --sensitive, or train without labels with --blind.")
        if self.sensitive and not objective.needs_sensitive and self.max_leakage is None:
            warn(
                f"--model {recipe.model} does not use --sensitive in training. "
                "To act on a known attribute, use --model club."
            )
        for name in ("alpha", "beta"):
            if self.overrides.get(name) is not None and name not in objective.weight_names:
                warn(f"--{name} has no effect on --model {recipe.model}.")
