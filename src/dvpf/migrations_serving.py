"""What earlier releases stored with a funnel or a data set, and the formats that this one writes."""

from pathlib import Path
from typing import Any

DATASET_FORMAT = 1
GENERATION_FORMAT = 1
# Earlier releases saved these beside a funnel too, so a push may find them in the repository.
RETIRED_MODULES = ("gaussian_mechanism", "input_check", "iresnet", "pictures", "portable", "vector_funnel")


def method_in(provenance: dict[str, Any], takes_images: bool) -> str | None:
    """Return what trained the encoder. Format 1 named its default projection after the paper of its decoders."""
    is_projection = provenance.get("recipe") == "default" and not provenance.get("utility") and not takes_images
    return "projection" if is_projection and "other_networks" not in provenance else provenance.get("model")


def thresholds_of_rows(stored: dict[str, float] | None, of_templates: list[dict]) -> dict[str, float] | None:
    """Return a funnel's thresholds, unless they are an audit's for templates, which an earlier release stored too."""
    return None if stored in of_templates else stored


def has_unguarded_code(run: Path) -> bool:
    """Say whether the Python files beside a funnel are from before it refused any rows."""
    return not (run / "measured.py").exists()
