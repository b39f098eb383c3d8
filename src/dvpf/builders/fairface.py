"""FairFace, with its seven races or the paper's six."""

from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from dvpf.builders.base import ImageSetBuilder
from dvpf.builders.layout import recoded, require_file, with_images
from dvpf.data.readers import read_labels
from dvpf.data.table import Table
from dvpf.errors import DvpfError

_AGES = ("0-2", "3-9", "10-19", "20-29", "30-39", "40-49", "50-59", "60-69", "more than 70")
_RACES = ("Black", "East Asian", "Indian", "Latino_Hispanic", "Middle Eastern", "Southeast Asian", "White")


class FairFace(ImageSetBuilder):
    slug = "fairface"
    title = "FairFace"
    credit = "Images and labels: Kärkkäinen and Joo, 2021, CC BY 4.0."
    license_id = "cc-by-4.0"
    hub_id = "HuggingFaceM4/FairFace"
    hub_config = "0.25"
    class_order: ClassVar = {"age": _AGES, "gender": ("Male", "Female")}

    def read_folder(self, folder: Path) -> dict[str, Table]:
        files = {"train": "fairface_label_train.csv", "test": "fairface_label_val.csv"}
        return {split: with_images(read_labels(require_file(folder, name)), folder) for split, name in files.items()}

    def read_hub(self, splits: dict[str, Table]) -> dict[str, Table]:
        return {"test" if split == "validation" else split: table for split, table in splits.items()}

    def finish(self, splits: dict[str, Table], seed: int, races: int = 6) -> dict[str, Table]:
        if races not in (6, 7):
            raise DvpfError(f"--races is 7, or 6 to merge East and Southeast Asian; not {races}.")
        meanings: dict[str, dict[str, str | None]] = {
            "age": {age: age for age in _AGES},
            "gender": {"Male": "Male", "Female": "Female"},
            "race": {race: "Asian" if races == 6 and "Asian" in race else race for race in _RACES},
        }
        finished = {}
        for split, table in splits.items():
            file = {"file": table.column("file")} if table.find("file") else {}
            finished[split] = replace(
                table, columns={**file, **{name: recoded(table, name, m) for name, m in meanings.items()}}
            )
        return finished
