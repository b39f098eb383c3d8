"""Every format that `dvpf` stores: today's version, and how an earlier record is brought up to it as it is read.

The rest of the code knows only today's formats, though it may find an optional field absent.
`models/` and `dvpf_gallery` keep their own checks, since they run without `dvpf`.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dvpf.errors import DvpfError, warn

Record = dict[str, Any]

RECIPE_FORMAT = 5
RUN_FORMAT = 1  # run.json and limits.json
CHECKPOINT_FORMAT = 2
SWEEP_FORMAT = 2
_ONE_SEED_SWEEP_FORMAT = 1  # which every release can read
DATASET_FORMAT = 1
GENERATION_FORMAT = 1
POLICY_FORMAT = 1
METRICS_FORMAT = 2  # an earlier metrics.json only lacks keys, for which the audit's result classes have defaults
PLAIN_METRICS_FORMAT = 1  # of leakage by true labels, of a funnel that was fitted on no gallery; every release reads it
STAMP_FORMAT = 2
_PLAIN_STAMP_FORMAT = 1  # of vectors that are not blinded, which every release can read


def check_version(source: object, version: int, newest: int) -> None:
    if version > newest:
        raise DvpfError(f"{source} has format {version}; this dvpf reads up to {newest}. Upgrade dvpf.")


# Recipes and runs

# Up to format 3 all methods shared one set of defaults. These are the ones that some method has since replaced.
# Whoever changes a method's default adds its former value here; a test holds that.
_SHARED_DEFAULTS: Record = {
    "start": "random",
    "alpha_start": 0.0,
    "latent_share": 0.5,
    "release": "sample",
    "refinement_updates": 0,
    "select": "last",
    "rows_per_person": None,
    "bins": 0,
    "iterations": 2000,
    "batch_size": 256,
    "learning_rate": 0.001,
    "encoder_learning_rate": None,
    "steps": None,
    "encoder_hidden": [256],
    "decoder_hidden": [256],
    "classifier_hidden": [256],
    "latent_noise": True,
    "weights": {"distortion_reduction": "sum", "close_pairs": 0.0, "leakage": {}},
    "sizes": {"working_ranks": None, "cells_to_fill": 24},
    "partitions": {"most_dimensions": None},
    "projection": {
        "moment_steps": 400,
        "mixture_steps": 200,
        "mixture_step_length": 0.55,
        "mixture_weight": 40.0,
        "damping": 0.45,
        "ranks": [256, 512],
        "partitions": [12, 6],
        "step_shares": [1.0, 1.0],
        "cell_start_weight": 0.0,
        "whitening": 0.0,
    },
    "width": {"usual_estimated_loss": 0.03, "roomy_share": 0.65, "fallback_share": 0.44, "table": False},
}
# Up to format 4, the projection's descent was longer, and it and the cells' search ran in full precision.
_SEARCH_OF_FORMAT_4: Record = {"mixture_steps": 200, "mixture_betas": [0.9, 0.999], "half_precision": False}
_OF_THE_MIXTURE = ("refinement_updates", "sizes", "partitions", "projection", "width")
_PAPERS_FUNNELS = ("dispf", "genpf")


def _with_defaults(settings: Record, defaults: Record) -> Record:
    filled = defaults | settings
    for name, group in defaults.items():
        if isinstance(group, dict) and isinstance(filled[name], dict):
            filled[name] = group | filled[name]
    return filled


def _with_search_of_format_4(settings: Record, blind: bool) -> Record:
    search = _SEARCH_OF_FORMAT_4 | ({"mixture_steps": 150} if blind else {})
    return _with_defaults(settings, {"projection": search})


def _with_fallback(recipe: Record, name: str, value: object, when: Record) -> Record:
    """Return the recipe with a first case that gives a setting, unless the recipe states it."""
    if name in recipe:
        return recipe
    return recipe | {"cases": [{"when": when, "use": {name: value}}, *recipe.get("cases", [])]}


def _on_default_of_format_2(recipe: Record) -> Record:
    """Return the recipe with what that default did: a share of the rank, and a mixture under a paper's name."""
    on_faces = {"input": "vectors", "utility": False}
    if recipe.get("model") in _PAPERS_FUNNELS:
        recipe = _with_fallback(recipe, "start", "mixture", on_faces)
    return _with_fallback(recipe, "latent_share", 0.44, on_faces)


def _as_format_4(recipe: Record, version: int, blind: bool) -> Record:
    if version >= 4:
        return recipe
    if recipe.get("extends") is None:
        return _with_fallback(_with_defaults(recipe, _SHARED_DEFAULTS), "model", "dispf", {"model": None})
    if recipe["extends"] in ("linear", "paper", "redraw") and recipe.get("start") in ("mixture", "blinded"):
        filled = _with_defaults(recipe, _SHARED_DEFAULTS)  # its base had none of the mixture funnel's values
        return recipe | {name: filled[name] for name in _OF_THE_MIXTURE}
    if version < 3 and recipe["extends"] == "default" and not blind:
        return _on_default_of_format_2(recipe)
    return recipe


def upgrade_recipe(stored: Record, blind: bool) -> Record:
    """Return a recipe of any format as today's, without its version. One that states no version has format 3."""
    recipe = dict(stored)
    version = int(recipe.pop("format_version", 3))
    if version > RECIPE_FORMAT:
        raise ValueError(f"it has format {version}, so it needs a newer dvpf")
    return _as_format_4(recipe, version, blind)


def with_earlier_search(stated: Record, base: Record, recipe: Record, begun: Record) -> Record:
    """Fill in the search for the projection as the stored `recipe` meant it, or as the run was `begun` with it."""
    # A recipe without a version follows its base, unless it was written for a share of the rank.
    follows = "format_version" not in recipe and base and recipe.get("latent_share") is None
    if int(recipe.get("format_version", 3)) < 5 and not follows:
        gives_the_steps = base if "mixture_steps" in base.get("projection", {}) else stated
        stated = _with_search_of_format_4(stated, gives_the_steps.get("start") == "blinded")
    if begun.get("format_version", RECIPE_FORMAT) < 5:
        begun = _with_search_of_format_4(begun, begun.get("start") == "blinded")
    search = {name: value for name, value in begun.get("projection", {}).items() if name in _SEARCH_OF_FORMAT_4}
    return _with_defaults(stated, {"projection": search}) if search else stated


def recipe_as_begun(recipe: Record, model_flag: str | None, begun: Record) -> Record:
    """Return the recipe that means today what this one meant when a run saved `begun` as its recipe.yaml."""
    if recipe.get("extends") != "default":
        return recipe
    if begun.get("format_version") == 1:
        return recipe | {"extends": "linear"}
    if begun.get("format_version") == 2:
        recipe = _on_default_of_format_2(recipe)
    # The papers' names once stood only for the networks behind a projection. Today a recipe has to ask for that.
    if begun.get("start") in ("mixture", "projection") and (model_flag or recipe.get("model")) in _PAPERS_FUNNELS:
        return {"start": begun["start"]} | recipe
    return recipe


def upgrade_run_settings(stored: Record, today: Record) -> Record:
    """Return the settings in a checkpoint or a run.json so that they compare with `today`'s, of the resumed run."""
    version, is_blinded = stored.get("format_version", RECIPE_FORMAT), stored.get("start") == "blinded"
    if version >= 5:
        return stored
    uncompared = ["format_version"]
    if version < 4:
        # A change of bins that matters changes the data's digest, and a blinded fit stored epochs that it never ran.
        uncompared += ["bins", *(["epochs"] if is_blinded else [])]
        stored = _with_defaults(stored, _SHARED_DEFAULTS)
    return _with_search_of_format_4(stored, is_blinded) | {name: today[name] for name in uncompared}


def upgrade_progress(progress: Record, version: int, source: object) -> Record:
    """Return a checkpoint's progress as today's. Format 1 summed only each step's loss, under the step's name."""
    check_version(source, version, CHECKPOINT_FORMAT)
    if version > 1:
        return progress
    return progress | {"loss_sums": {f"loss/{step}": sums for step, sums in progress["loss_sums"].items()}}


def model_settings_of_run(record: Record) -> Record:
    """Return the settings of the model that a run trained, among others. Earlier runs stored only their recipe's."""
    if "model_config" in record:
        return dict(record["model_config"])
    settings = _with_defaults(record["settings"], _SHARED_DEFAULTS)
    task = settings["task"]
    kept = {task["utility"]: task["utility_classes"]} if task["utility"] else None
    return settings | {"model_type": settings["model"], "sensitive": task["sensitive"], "utility": kept}


def stored_sweep(record: Record) -> Record:
    """Return the sweep in the oldest format that can hold it. Format 1 would take other seeds for other settings."""
    has_one_seed = all(cell["seed"] == record["settings"]["seed"] for cell in record["cells"].values())
    return record | {"format_version": _ONE_SEED_SWEEP_FORMAT if has_one_seed else SWEEP_FORMAT}


def upgrade_sweep(record: Record) -> Record:
    """Give each cell what earlier sweeps lacked, and name it after what trained its encoder."""
    absent: Record = dict.fromkeys(["estimator", "attacker", "complexity", "utility_information"]) | {"by_rows": []}
    seed = record["settings"]["seed"]
    cells = {
        name: absent | {"seed": seed, "combination": name} | cell | {"model": cell.get("encoder") or cell["model"]}
        for name, cell in record["cells"].items()
    }
    return record | {"cells": cells, "raw": {name: absent | raw for name, raw in record["raw"].items()}}


def upgrade_metrics(record: Any) -> Any:
    """Give a gate that was stored before its checks were a note to show in their place."""
    match record:
        case {"gate": {"limit": int() | float() as limit} as gate} if not gate.get("checks"):
            return {**record, "gate": {**gate, "note": f"The limit was {100 * limit:.1f} points above chance."}}
    return record


# Funnels

# Earlier releases saved these beside a funnel too, so a push may find them in the repository.
RETIRED_MODULES = ("gaussian_mechanism", "input_check", "iresnet", "portable", "vector_funnel")


def method_in(provenance: Record, takes_images: bool) -> str | None:
    """Return what trained the encoder. Format 1 named its default projection after the paper of its decoders."""
    is_projection = provenance.get("recipe") == "default" and not provenance.get("utility") and not takes_images
    return "projection" if is_projection and "other_networks" not in provenance else provenance.get("model")


def thresholds_of_rows(stored: dict[str, float] | None, of_templates: list[dict]) -> dict[str, float] | None:
    """Return a funnel's thresholds, unless they are an audit's for templates, which an earlier release stored too."""
    return None if stored in of_templates else stored


def has_unguarded_code(run: Path) -> bool:
    """Say whether the Python files beside a funnel are from before it refused any rows."""
    return not (run / "measured.py").exists()


# Stamped vectors and backbones

# Earlier releases took MagFace for ArcFace. They fed it these, and stored no `pixels` in its record.
UNRECORDED_PIXELS: Record = {"range": (-1.0, 1.0), "channel_order": "rgb", "layout": "nchw"}


def stored_stamp(stamp: Mapping[str, Any], is_blinded: bool, is_sidecar: bool) -> Any:
    """Return the stamp in the oldest format that can hold it."""
    record = {"format_version": STAMP_FORMAT if is_blinded else _PLAIN_STAMP_FORMAT, **stamp}
    # Releases of format 1 check the version in a sidecar only. A list stops them before they score by cosine.
    return [record] if is_blinded and not is_sidecar else record


def upgrade_stamp(stored: Any, source: object) -> Any:
    """Return today's stamp from a stored one of any format."""
    (record,) = stored if isinstance(stored, list) else [stored]
    check_version(source, int(record.pop("format_version", _PLAIN_STAMP_FORMAT)), STAMP_FORMAT)
    return record


def matches_older_fingerprint(backbone: Mapping[str, Any], older: Mapping[str, Any]) -> bool:
    """Whether `older` is this ONNX model as earlier releases recorded it, without its side files. If so, warn."""
    if is_match := backbone.get("graph_fingerprint") == older["fingerprint"]:
        warn(
            f"An earlier dvpf recorded only the graph of {older['name']}, and not the weights in its side files. "
            "Make sure that the weights are the same."
        )
    return is_match
