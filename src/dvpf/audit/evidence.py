"""What a section is given to measure."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from pydantic import JsonValue

from dvpf.attacks.base import Scores
from dvpf.attacks.results import AttackResult, Headline
from dvpf.attacks.scoring import examined
from dvpf.attacks.suite import SIDE
from dvpf.attacks.views import Views
from dvpf.audit.campaigns import Campaigns
from dvpf.audit.data import AuditData
from dvpf.audit.representation import Representation

REPEATS = 10


@dataclass(frozen=True)
class Scope:
    """Which sections run, and which attackers the headline has. None means every attacker."""

    sections: frozenset[str]
    attackers: tuple[str, ...] | None = None

    def without(self, *sections: str) -> "Scope":
        return replace(self, sections=self.sections - set(sections))


@dataclass(frozen=True)
class Side:
    """The raw rows or their releases, with the attackers that can be sent against them."""

    vectors: Representation
    campaigns: Campaigns
    attributes: Sequence[str]
    scope: Scope
    measured: dict[str, JsonValue] = field(default_factory=dict)  # by the sections so far, as in metrics.json

    @property
    def data(self) -> AuditData:
        return self.vectors.data

    @cached_property
    def averaged_releases(self) -> Views | None:
        """The means of several releases of each row, if there are any to be had and the scenarios run."""
        release = self.vectors.release
        return release.averaged(REPEATS) if release and "scenarios" in self.scope.sections else None

    def side_reading(self, name: str, views: Views | None = None) -> AttackResult:
        """What the quicker attackers read of a label. `views` stands in for this side's own."""
        test = self.data.parts["test"]
        labels = test.labels[name]
        scores = self.campaigns.scores(self.vectors, name, SIDE, views)
        return examined(labels.codes, scores, labels.classes, test.groups, self.campaigns.known_people(name))


@dataclass(frozen=True)
class Attribute:
    """A named attribute on one side. The attackers run once, however many sections read their scores."""

    side: Side
    name: str

    @property
    def truth(self) -> np.ndarray:
        return self.side.data.parts["test"].labels[self.name].codes

    @property
    def classes(self) -> list[str]:
        return self.side.data.parts["test"].labels[self.name].classes

    @property
    def people(self) -> np.ndarray:
        return self.side.data.parts["test"].groups

    @cached_property
    def scores(self) -> Scores:
        return self.side.campaigns.scores(self.side.vectors, self.name, self.side.scope.attackers)

    @cached_property
    def headline(self) -> Headline:
        return self.side.campaigns.headline(self.name, self.scores)
