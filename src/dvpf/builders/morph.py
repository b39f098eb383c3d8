"""MORPH II, from a licensed local copy."""

from dataclasses import replace
from pathlib import Path, PureWindowsPath

from dvpf.builders.base import ImageSetBuilder
from dvpf.builders.layout import recoded, require_file, with_images
from dvpf.builders.people import one_label_per_person, split_by_person
from dvpf.data.importers.arrow import as_column
from dvpf.data.readers import read_labels
from dvpf.data.table import Table
from dvpf.errors import DvpfError, warn

_RARE_RACES = dict.fromkeys("OINU", "Other")  # other, Indian, Native American and unknown


class Morph(ImageSetBuilder):
    slug = "morph"
    title = "MORPH II"
    credit = "Ricanek and Tesafaye, 2006. Licensed: it may not be redistributed."
    may_be_shared = False

    def read_folder(self, folder: Path) -> dict[str, Table]:
        table = read_labels(require_file(folder, "morph_2008_noncommercial.csv", "morph*.csv"))
        # Names are unique, and copies differ in the subfolders that hold them.
        names = as_column([PureWindowsPath(str(photo)).name for photo in table.column("photo").to_pylist()])
        return {"all": with_images(replace(table, columns={**table.columns, "file": names}), folder)}

    def finish(self, splits: dict[str, Table], seed: int, races: int = 4) -> dict[str, Table]:
        if races not in (4, 5):
            raise DvpfError(f"--races is 4, or 5 to keep the class Other; not {races}.")
        table = splits["all"]
        columns = {
            "file": table.column("file"),
            "identity": table.column("id_num"),
            "gender": recoded(table, "gender", {"M": "Male", "F": "Female"}),
            "race": recoded(table, "race", {"B": "Black", "W": "White", "H": "Hispanic", "A": "Asian", **_RARE_RACES}),
        }
        table = replace(table, columns=columns)
        table = replace(
            table, columns=columns | {name: one_label_per_person(table, name) for name in ("gender", "race")}
        )
        is_other = table.column("race").to_numpy() == "Other"
        if races == 4 and is_other.any():
            warn(f"{is_other.sum():,} photos of race Other are left out, as in the paper. Pass --races 5 to keep them.")
            table = table.select(~is_other)
        return split_by_person(table, seed)
