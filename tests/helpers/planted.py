"""For each kind of limit, an audit whose true figure is known: beyond the limit if `is_broken`, else far within it."""

from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import numpy as np

from dvpf.audit.sections import FULL, SECTIONS
from support import only_attackers

WIDTH = 12  # also the most classes


@contextmanager
def limited_audits():
    """Inside this, an audit runs only the sections that limits read, with two quick attackers."""
    scope = FULL.without(*(section.name for section in SECTIONS if not section.limits and section.name != "numbers"))
    with (
        only_attackers("linear", "quadratic"),
        mock.patch("dvpf.commands.audit.FULL", scope),
        mock.patch("dvpf.audit.sections.utility.mine_figures", return_value={}),
    ):
        yield


@dataclass
class Scene:
    rows: int
    classes: int
    blanks: float  # the share of empty cells, in the columns that may have any
    is_broken: bool
    seed: int

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)

    def labels(self, count=None, classes=None):
        return self.rng.integers(classes or self.classes, size=count or self.rows)

    def noise(self, count=None, width=WIDTH):
        return self.rng.standard_normal((count or self.rows, width)).astype(np.float32)

    def showing(self, labels, share):
        """Vectors in which so many of the rows give their class away, and the others a class drawn by lot."""
        shown = np.where(self.rng.random(len(labels)) < share, labels, self.labels(len(labels)))
        return self.noise(len(labels)) + 8 * np.eye(WIDTH, dtype=np.float32)[shown]

    def leaking(self, labels):
        """Read at 25 points above chance, if the limit is to be broken."""
        return self.showing(labels, 0.25 / (1 - 1 / self.classes) if self.is_broken else 0)

    def with_blanks(self, labels):
        return [None if self.rng.random() < self.blanks else f"c{label}" for label in labels]

    def pairs(self, matching):
        """Two rows of each person, which match with the person's own chance."""
        first = self.noise(len(matching), 24)
        is_alike = self.rng.random(len(matching)) < matching
        second = np.where(is_alike[:, None], first + 0.05 * self.noise(*first.shape), self.noise(*first.shape))
        return np.concatenate([first, second]), np.tile(np.arange(len(first)), 2)


PLANTED: dict[str, Callable[[Scene], dict]] = {}


def planted(build):
    PLANTED[build.__name__] = build
    return build


def _leakage(key, data, **options):
    return {"data": data, "sensitive": "s", "policy": {"leakage": {key: 0.2}}, **options}


@planted
def headline(scene):
    s = scene.labels()
    return {"data": {"embedding": scene.leaking(s), "s": s}, "sensitive": "s", "fail_above": 0.2}


@planted
def headline_in_two_signs(scene):
    """A leak that attackers find only with enough rows."""
    x = scene.noise(width=24)
    s = x[:, 0] * x[:, 1] > 0 if scene.is_broken else scene.labels(classes=2)
    tested = scene.rng.permutation(np.arange(2000) % 2 == 0)
    test = scene.noise(2000, 24)
    if scene.is_broken:
        test[:, 0] = np.abs(test[:, 0]) * np.sign(test[:, 1]) * np.where(tested, 1, -1)
    attack = {"embedding": x, "s": s.astype(int)}
    return _leakage("headline", None, attack_data=attack, test_data={"embedding": test, "s": tested.astype(int)})


@planted
def combination(scene):
    s, t = scene.labels(), scene.labels()
    x = scene.showing((s + t) % scene.classes, scene.is_broken)
    return {
        "data": {"embedding": x, "s": s, "t": t},
        "sensitive": ["s", "t"],
        "fail_above": 0.05 + 0.5 / scene.classes**2,
    }


@planted
def strangers(scene):
    s = scene.labels()
    return _leakage("strangers", {"embedding": scene.leaking(s), "s": s, "identity": scene.with_blanks(range(len(s)))})


@planted
def worst_subgroup(scene):
    s = scene.labels()
    is_minor = scene.rng.random(len(s)) < 0.3
    x = np.where(is_minor[:, None], scene.leaking(s), scene.noise())
    return _leakage("worst_subgroup", {"embedding": x, "s": s, "site": scene.with_blanks(is_minor)})


@planted
def several_photos(scene):
    person = np.repeat(np.arange(scene.rows // 2), 2)
    s = scene.labels()[person]
    identity = scene.with_blanks(person)
    return _leakage("several_photos", {"embedding": scene.leaking(s), "s": s, "identity": identity})


@planted
def repeated_releases(scene):
    s = scene.labels()
    x = np.concatenate([scene.showing(s, 1), scene.showing(s, scene.is_broken)], 1)

    def noisy(rows):
        return rows[:, WIDTH:] + 12 * scene.noise(len(rows))

    return _leakage("repeated_releases", {"embedding": x, "s": s}, funnel=noisy)


@planted
def second_data(scene):
    first = scene.labels(1500)
    s = scene.labels()
    second = {"embedding": scene.leaking(s), "s": scene.with_blanks(s)}
    data = {"embedding": scene.noise(1500), "s": [f"c{label}" for label in first]}
    return _leakage("second_data", data, second_data=second)


@planted
def other_attributes(scene):
    other = scene.labels()
    data = {"embedding": scene.leaking(other), "s": scene.labels(classes=2), "other": scene.with_blanks(other)}
    return _leakage("other_attributes", data)


@planted
def linked_tmr(scene):
    x, identity = scene.pairs(np.full(scene.rows // 2, 0.15 * scene.is_broken))
    data = {"embedding": x, "identity": scene.with_blanks(identity)}
    return {"data": data, "sensitive": "identity", "policy": {"leakage": {"linked_tmr": 0.1}}}


@planted
def accuracy(scene):
    task = scene.labels()
    x = scene.showing(task, 1 - (0.15 if scene.is_broken else 0.02) / (1 - 1 / scene.classes))
    data = {"embedding": x, "s": scene.labels(classes=2), "task": task}
    return {"data": data, "sensitive": "s", "utility": "task", "policy": {"utility": {"accuracy": 0.9}}}


def _matching(scene, policy, x, identity, s):
    data = {"embedding": scene.noise(200, x.shape[1]), "s": [f"c{n % scene.classes}" for n in range(200)]}
    pairs = {"embedding": x, "identity": identity, "s": scene.with_blanks(s)}
    return {"data": data, "sensitive": "s", "verification": pairs, "policy": policy}


def _floor(scene, limit):
    x, identity = scene.pairs(np.full(scene.rows // 4, 0.85 if scene.is_broken else 0.99))
    return _matching(scene, {"utility": limit}, x, identity, identity % scene.classes)


@planted
def tmr(scene):
    return _floor(scene, {"tmr": {"1e-3": 0.9}})


@planted
def open_set(scene):
    return _floor(scene, {"open_set": 0.9})


@planted
def false_rejects(scene):
    s = scene.labels(scene.rows // 4)
    x, identity = scene.pairs(np.where((s == 0) & scene.is_broken, 0.82, 0.98))
    return _matching(scene, {"gaps": {"false_rejects": 0.1}}, x, identity, s[identity])


@planted
def false_match_ratio(scene):
    """One group's people lie closer together, so they are confused many times as often."""
    s = np.arange(scene.rows // 4) % scene.classes
    x, identity = scene.pairs(np.ones(len(s)))
    x[:, 0] += 2.5 * (s[identity] == 0) * scene.is_broken
    return _matching(scene, {"gaps": {"false_match_ratio": 3}}, x, identity, s[identity])
