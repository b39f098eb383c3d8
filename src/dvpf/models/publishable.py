"""A model that users hand on: it is saved with its pipeline, and pushed by `dvpf`, which writes its card."""

import importlib
import shutil
from pathlib import Path
from typing import Any

from .base import DvpfModel

_OPTIONS_OF_A_PUSH = ("private", "token", "commit_message", "public_training_rows", "allow_failed_gate")


def installed_dvpf(purpose: str) -> Any:
    """Return the package. These files are saved with a model, so they use only names that no release changes."""
    try:
        return importlib.import_module("dvpf")
    except ImportError as error:
        raise ImportError(f"{purpose} needs dvpf. Install it first.") from error


class Publishable(DvpfModel):
    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        """Push as `dvpf push` does: with the model card, and privately unless `private=False`. It needs `dvpf`."""
        dvpf = installed_dvpf("Pushing a funnel with its card")
        known = {name: options.pop(name) for name in _OPTIONS_OF_A_PUSH if name in options}
        if unmet := [repr(name) for name, value in options.items() if value and (name, value) != ("revision", "main")]:
            raise dvpf.DvpfError(
                f"A funnel is pushed whole, as one commit to the main branch. Leave out {', '.join(unmet)}."
            )
        return str(dvpf.push(self, repo_id, public=known.pop("private", None) is False, **known))

    def save_pretrained(self, save_directory: Any, *args: Any, push_to_hub: bool = False, **kwargs: Any) -> Any:
        repo_id = kwargs.pop("repo_id", Path(save_directory).name)
        of_the_push = {name: kwargs.pop(name) for name in _OPTIONS_OF_A_PUSH if name in kwargs}
        # Copied and not imported, so that a model can be loaded without transformers' pipelines.
        pipeline = Path(__file__).with_name("pipeline.py")
        self.config.custom_pipelines = {"privacy-funnel": {"impl": "pipeline.FunnelPipeline", "pt": ["AutoModel"]}}
        if not pipeline.exists():
            del self.config.custom_pipelines
        saved = super().save_pretrained(save_directory, *args, **kwargs)
        if pipeline.exists():
            shutil.copyfile(pipeline, Path(save_directory, pipeline.name))
        if push_to_hub:
            self.push_to_hub(repo_id, **of_the_push)
        return saved
