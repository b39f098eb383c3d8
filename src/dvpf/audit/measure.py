"""Every figure of an audit, for one set of vectors: raw, or released."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from dvpf.audit import scenarios
from dvpf.audit.attackers import MANY_CLASSES, attack
from dvpf.audit.geometry import Views, as_features, shrink
from dvpf.audit.information import LOWER_BOUND, figure, posterior_information
from dvpf.audit.leakage import summarise
from dvpf.audit.mine import mine
from dvpf.audit.protocol_scores import verify_protocol
from dvpf.audit.subject import Subject
from dvpf.audit.verification import verify_identities
from dvpf.data.splits import subsample
from dvpf.progress import status

_MINE_ROWS = 20_000
_MINE_IMAGE_SIDE = 32


@dataclass(frozen=True)
class Side:
    name: str
    subject: Subject
    arrays: dict[str, np.ndarray]  # one per part of the subject

    @cached_property
    def features(self) -> dict[str, np.ndarray]:
        return {part: as_features(array) for part, array in self.arrays.items()}

    @cached_property
    def views(self) -> Views:
        return Views(self.features["attack"], self.features["test"])

    def _mine(self, name: str) -> dict[str, Any]:
        y, truth = (torch.from_numpy(self.subject.parts[part].labels[name].codes) for part in ("attack", "test"))
        rows = subsample(len(y), _MINE_ROWS, 0)
        flat = grid = (
            self.views.plain if self.views.plain[0].shape[1] == self.views.white[0].shape[1] else self.views.white
        )
        if self.arrays["attack"].ndim == 4:
            grid = shrink(self.arrays["attack"], _MINE_IMAGE_SIDE), shrink(self.arrays["test"], _MINE_IMAGE_SIDE)
        return {
            f"mine_{critic}": figure(mine(known[rows], y[rows], query, truth, critic), LOWER_BOUND)
            for critic, (known, query) in (("mlp", flat), ("cnn", grid))
        }

    def attribute(self, name: str, is_thorough: bool) -> dict[str, Any]:
        known, test = self.subject.parts["attack"].labels[name], self.subject.parts["test"]
        truth = test.labels[name].codes
        scores = attack(self.views, known.codes, len(known.classes))
        found = summarise(truth, scores, known.classes, test.groups)
        found["information"] = posterior_information(scores, truth, test.groups) | self._mine(name)
        if is_thorough:
            found["by_rows"] = scenarios.learning_curve(self.views, known, truth, found["strongest"])
            found["several_photos"] = scenarios.several_photos(scores, truth, test.groups)
            second = self.subject.parts.get("second")
            if second is not None and name in second.labels:
                found["second_data"] = scenarios.second_data_set(
                    self.features["attack"], known, self.features["second"], second, name
                )
        return found

    def _task(self, name: str) -> dict[str, Any]:
        known, test = self.subject.parts["attack"].labels[name], self.subject.parts["test"]
        truth = test.labels[name].codes
        scores = attack(self.views, known.codes, len(known.classes), ("linear", "svc", "kernel_ridge", "mlp"))
        accuracies = {model: float((values.argmax(1) == truth).mean()) for model, values in scores.items()}
        information = posterior_information(scores, truth, test.groups)
        return {
            "column": name,
            "accuracy": max(accuracies.values()),
            "balanced_accuracy": scenarios.reading(truth, scores)["strongest"],
            "information": {key: information[key] for key in ("entropy", "classifier_bound")} | self._mine(name),
        }

    def utility(self) -> dict[str, Any]:
        subject, found = self.subject, {}
        if (part := subject.parts.get("verification")) is not None and part.identities is not None:
            found["verification"] = verify_identities(self.features["verification"], part.identities, part.labels)
        if subject.protocol is not None:
            found["protocol"] = verify_protocol(self.features["protocol"], subject.protocol)
        if subject.utility is not None:
            found["task"] = self._task(subject.utility)
        return found

    def measure(self, is_thorough: bool) -> dict[str, Any]:
        attack_rows, test = self.subject.parts["attack"], self.subject.parts["test"]
        found: dict[str, Any] = {
            "width": int(np.prod(self.arrays["test"].shape[1:])),
            "leakage": {},
            "other_attributes": {},
        }
        for name in self.subject.sensitive:
            with status(f"Attacking {name} in the {self.name} rows"):
                found["leakage"][name] = self.attribute(name, is_thorough)
        with status(f"Measuring what else the {self.name} rows keep"):
            for name in self.subject.others if is_thorough else ():
                found["other_attributes"][name] = scenarios.side_attack(
                    self.views, attack_rows.labels[name], test.labels[name].codes
                )
            found["utility"] = self.utility()
        return found


def implied_by_utility(subject: Subject, name: str) -> dict[str, Any] | None:
    """What the utility label alone tells of an attribute: a funnel that keeps U whole cannot leak less."""
    if subject.utility is None:
        return None
    (u, s), (u_test, truth) = (
        (p.labels[subject.utility], p.labels[name]) for p in (subject.parts["attack"], subject.parts["test"])
    )
    if max(len(u.classes), len(s.classes)) > MANY_CLASSES**2:
        return None
    counts = np.full((len(u.classes), len(s.classes)), 0.5)
    np.add.at(counts, (u.codes, s.codes), 1)
    scores = {"utility label": np.log(counts / counts.sum(0)).astype(np.float32)[u_test.codes]}
    bits = posterior_information(scores, truth.codes, subject.parts["test"].groups)["classifier_bound"]
    return {**scenarios.reading(truth.codes, scores), "information": bits}
