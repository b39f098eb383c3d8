"""The base of the models that hold a funnel among other networks."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from .measured import load_then_round
from .own_parts import HoldsOwnParts
from .publishable import Publishable
from .release import FunnelBase


class FunnelHolder(Publishable, HoldsOwnParts):
    """Saves and loads its `funnel` with the care that a funnel takes of itself."""

    if TYPE_CHECKING:

        @property
        def funnel(self) -> FunnelBase: ...

    def describe_parts(self) -> None:
        """Put into the config what builds each part again."""
        raise NotImplementedError

    def save_pretrained(self, save_directory: Any, *args: Any, **kwargs: Any) -> Any:
        self.funnel.forget_other_weights()
        self.describe_parts()
        saved = super().save_pretrained(save_directory, *args, **kwargs)
        self.funnel.remove_stale_card(Path(save_directory))
        return saved

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        loaded = load_then_round(super().from_pretrained, pretrained_model_name_or_path, *args, **kwargs)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        model.funnel.name_or_path = model.name_or_path  # where its attached audit lies
        return loaded
