"""What trains the encoder, in the words of the card and of the terminal."""

from dvpf.inference.releasing import method_of
from dvpf.models.release import FunnelBase
from dvpf.training.recipe import Recipe

PAPERS_MODELS = {"dispf": "DisPF", "genpf": "GenPF", "vib": "VIB", "club": "CLUB"}
_OWN_METHODS = {
    "mixture": "mixture funnel",
    "blinded": "blinded funnel",
    "projection": "linear projection",
    "unlink": "unlinking funnel",
}
_PAPERS_LEAKAGE_LOSS = "cross_entropy"


def trained_as(recipe: Recipe, earlier: FunnelBase | None) -> str:
    """A paper's name is used only if the paper's losses trained the encoder."""
    if earlier is not None and not recipe.epochs:
        return method_of(earlier) or recipe.model
    if not recipe.trains_encoder:
        return recipe.start
    return "projection" if recipe.weights.close_pairs else recipe.model


def method_sentence(method: str, recipe: Recipe) -> str:
    if method not in PAPERS_MODELS:
        return f"Method: dvpf's own {_OWN_METHODS.get(method, method)}, which is none of the papers' models."
    added = [name for name, weight in recipe.weights.leakage.items() if weight and name != _PAPERS_LEAKAGE_LOSS]
    added += ["bottleneck"] if recipe.weights.bottleneck else []
    if not added:
        return f"Method: the paper's {PAPERS_MODELS[method]}."
    return (
        f"Method: {PAPERS_MODELS[method]}, with losses that the paper lacks ({', '.join(added)}). "
        "--recipe paper leaves those out."
    )
