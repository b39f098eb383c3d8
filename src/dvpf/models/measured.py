"""A network that knows which weights it has, and so which measurements in its config are about them."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import torch

from .base import DvpfModel, LayeredConfig
from .parts import ATTACHED_AUDIT

CARD_SIGNATURE = "A privacy funnel made with `dvpf`."
_MEASUREMENTS = ("impostors", "membership", "audit")


class MeasuredConfig(LayeredConfig):
    # Each of these three holds the `fingerprint` of the weights that it was measured on.
    impostors: dict | None = None  # how different people scored in the fit
    membership: dict | None = None  # how well an attacker with the weights told the training rows from others
    audit: dict | None = None  # the outcome of the attached `gate`; it also vouches for `thresholds`
    thresholds: dict[str, float] | None = None  # audited thresholds of the score, by false match rate
    rounded_from: dict[str, str] | None = None  # from the hash of weights in float16 to their fingerprint before


def _outcome(gate: dict) -> str:
    if gate["passed"]:
        return "passed"
    return "failed" if gate["over"] else "undecided"


def _audit_beside(folder: Path) -> dict | None:
    """Read the gate's outcome and the audited fingerprint from the only file where earlier releases kept them."""
    try:
        audit = json.loads((folder / ATTACHED_AUDIT).read_text(encoding="utf-8"))
        gate = audit["gate"] and _outcome(audit["gate"])
        return {"fingerprint": audit["funnel"]["fingerprint"], "gate": gate}
    except (OSError, ValueError, KeyError, TypeError):  # the funnel still loads; export and push name any damage
        return None


def load_then_round(load: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a `from_pretrained`. Rounding to float16 comes afterwards, so that a funnel keeps its fingerprint."""
    number_types = {str(kwargs.get(key)).removeprefix("torch.") for key in ("dtype", "torch_dtype")}
    if not number_types & {"float16", "half"}:
        return load(*args, **kwargs)
    loaded = load(*args, **{**kwargs, "dtype": torch.float32, "torch_dtype": None})
    (loaded[0] if isinstance(loaded, tuple) else loaded).half()
    return loaded


class MeasuredModel(DvpfModel):
    def _hash(self) -> str:
        """Hash all the weights and settings that shape the output."""
        raise NotImplementedError

    def fingerprint(self) -> str:
        """Return a hash that is equal for two funnels only if their vectors can be compared."""
        found = self._hash()
        return str((self.config.rounded_from or {}).get(found, found))

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """Cast or move the weights. Rounding to float16 hardly moves a score, so it keeps the fingerprint."""
        rounds = self.dtype != torch.float16 and fn(torch.zeros(0, dtype=self.dtype)).dtype == torch.float16
        before = self.fingerprint() if rounds else None
        super()._apply(fn, recurse)
        if before is not None:
            self.config.rounded_from = {self._hash(): before}
        return self

    def measured(self, name: str) -> dict:
        """Return the config's measurement of this name. It is empty unless it is about the present weights."""
        record = getattr(self.config, name)
        return record if record and record["fingerprint"] == self.fingerprint() else {}

    def record(self, name: str, figures: dict | None) -> None:
        """Store a measurement of the present weights."""
        setattr(self.config, name, figures and {**figures, "fingerprint": self.fingerprint()})

    def unpassed_gate(self) -> str | None:
        """Return the outcome of the attached gate, if that is "failed" or "undecided"."""
        gate = self.measured("audit").get("gate")
        return None if gate in (None, "passed") else str(gate)

    def audited_thresholds(self) -> dict[str, float]:
        is_stale = self.config.audit is not None and not self.measured("audit")
        return {} if is_stale else dict(self.config.thresholds or {})

    def threshold(self, fmr: float | str = 1e-3) -> float:
        """Return the score above which two releases match, at a false match rate that an attached audit measured."""
        audited = self.audited_thresholds()
        thresholds = {float(rate): value for rate, value in audited.items()}
        if float(fmr) not in thresholds:
            known = f" It has them for {', '.join(audited)}." if thresholds else ""
            raise ValueError(
                f"No threshold for a false match rate of {float(fmr):g} was measured on this funnel's weights.{known} "
                "Run `dvpf audit --attach` with enough rows that have identities, and load the funnel again."
            )
        return float(thresholds[float(fmr)])

    def forget_other_weights(self) -> None:
        self.config.thresholds = self.audited_thresholds() or None
        for name in _MEASUREMENTS:
            setattr(self.config, name, self.measured(name) or None)
        if self.config.thresholds and not self.config.audit:
            self.record("audit", {"gate": None})

    def remove_stale_card(self, folder: Path) -> None:
        """Delete a card of ours whose figures are about the weights that have just been replaced."""
        card = folder / "README.md"
        text = card.read_text(encoding="utf-8", errors="replace") if card.is_file() else ""
        if CARD_SIGNATURE in text and self.fingerprint() not in text:
            card.unlink()

    def save_pretrained(self, save_directory: Any, *args: Any, **kwargs: Any) -> Any:
        self.forget_other_weights()
        saved = super().save_pretrained(save_directory, *args, **kwargs)
        self.remove_stale_card(Path(save_directory))
        return saved

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        loaded = load_then_round(super().from_pretrained, pretrained_model_name_or_path, *args, **kwargs)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        if model.config.audit is None:
            model.config.audit = _audit_beside(Path(model.name_or_path, kwargs.get("subfolder") or ""))
            if model.config.audit or model.config.thresholds:
                model.forget_other_weights()
        return loaded
