"""The table of methods: when each is what "default" means, and the stages that carry it out."""

from collections.abc import Callable
from dataclasses import dataclass

from dvpf.errors import DvpfError, listing
from dvpf.inference.releasing import method_of
from dvpf.models.release import FunnelBase
from dvpf.training.methods.blinded import blinded_stages
from dvpf.training.methods.gradient_steps import gradient_stages
from dvpf.training.methods.mixture import mixture_stages
from dvpf.training.plan import Plan
from dvpf.training.recipe import GRADIENT_STARTS, Recipe
from dvpf.training.request import Request
from dvpf.training.stages.base import Stage


@dataclass(frozen=True)
class Method:
    applies: Callable[[Request, FunnelBase | None], bool]  # to a request, and the funnel that it starts from
    recipe: str  # the file in `recipes/` that "default" then stands for
    starts: tuple[str, ...]  # a recipe whose `start` is one of these gets these stages
    stages: Callable[[Plan, FunnelBase], list[Stage]]


def _blinds(request: Request, earlier: FunnelBase | None) -> bool:
    return request.blind or (earlier is not None and earlier.config.blocks > 0)


def _hides_identity(request: Request, earlier: FunnelBase | None) -> bool:
    """Asked for by name, or the only way to keep a label and hide who a row is of."""
    if request.model is not None:
        return request.model == "unlink"
    is_free_to_choose = request.resumed_format != 1 and (earlier is None or method_of(earlier) == "unlink")
    return bool(request.person and request.utility) and is_free_to_choose


def _goes_on_by_gradient_steps(request: Request, earlier: FunnelBase | None) -> bool:
    """What gradient steps began they also finish, unless the mixture is asked for by name."""
    if request.resumed_format == 1:  # that format had no other method
        return True
    return earlier is not None and method_of(earlier) != "mixture" and request.model != "mixture"


# The first that applies is used.
METHODS = [
    Method(_blinds, "blinded", ("blinded",), blinded_stages),
    Method(_hides_identity, "identity", GRADIENT_STARTS, gradient_stages),
    Method(_goes_on_by_gradient_steps, "linear", GRADIENT_STARTS, gradient_stages),
    Method(lambda request, earlier: request.resumed_format == 2, "share", ("mixture",), mixture_stages),
    Method(lambda request, earlier: True, "default", ("mixture",), mixture_stages),
]


def default_method(request: Request, earlier: FunnelBase | None) -> Method:
    return next(method for method in METHODS if method.applies(request, earlier))


def method_in(recipe: Recipe) -> Method:
    for method in METHODS:
        if recipe.start in method.starts:
            return method
    starts = dict.fromkeys(start for method in METHODS for start in method.starts)
    raise DvpfError(f"In the recipe, start must be one of {listing(starts)}, not {recipe.start!r}.")
