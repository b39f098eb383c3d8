"""What a model is trained on: its task, and one batch of rows with their labels."""

from dataclasses import dataclass, field

from torch import Tensor


@dataclass(frozen=True)
class Task:
    """Class names of the columns to hide and, unless X is reconstructed, of the one to keep."""

    sensitive: dict[str, list[str]]
    utility: str | None = None
    utility_classes: list[str] = field(default_factory=list)

    @property
    def kept(self) -> dict[str, list[str]] | None:
        """The column to keep with its class names, as configs hold it."""
        return {self.utility: self.utility_classes} if self.utility else None

    @property
    def classes(self) -> dict[str, list[str]]:
        """The class names of every column."""
        return self.sensitive | (self.kept or {})


@dataclass(frozen=True)
class Batch:
    x: Tensor
    labels: dict[str, Tensor]  # class numbers; 0 where `known` is false
    known: dict[str, Tensor]
    source: Tensor  # which --data each row came from

    @classmethod
    def of(cls, x: Tensor, codes: dict[str, Tensor], source: Tensor) -> "Batch":
        """A negative code marks a row whose class is unknown."""
        known = {name: values >= 0 for name, values in codes.items()}
        return cls(x, {name: values.clamp_min(0) for name, values in codes.items()}, known, source)

    def codes(self, name: str) -> Tensor:
        """Return a column's class numbers, -1 where unknown."""
        return self.labels[name].where(self.known[name], -1)
