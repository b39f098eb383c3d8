"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option


def option(help_text: str, metavar: str | None = None) -> Any:
    return Option(help=help_text, metavar=metavar)


OutputDir = Annotated[Path, option("Folder to write into.", "DIR")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier output.")]
Sensitive = Annotated[list[str] | None, option("Column with the sensitive attribute. Repeat for several.", "COLUMN")]
Utility = Annotated[str | None, option("Column with a label to keep.", "COLUMN")]
Column = Annotated[
    str | None, option("Column that holds X, if not 'embedding' or 'image'. May end in :float16 and the like.", "NAME")
]
Identity = Annotated[str | None, option("Column that names the person, if not 'identity'.", "NAME")]
Labels = Annotated[str | None, option("Labels for data that has none, such as a .npy.", "FILE")]
LabelFiles = Annotated[list[str] | None, option("Labels for each data file that has none, in order.", "FILE")]
TrainingData = Annotated[list[str], option("Training rows: a file, folder or Hub id. Repeat for several.", "PATH")]
AttackData = Annotated[str | None, option("Rows that attackers learn from.", "PATH")]
TestData = Annotated[str | None, option("Rows that attackers are scored on.", "PATH")]
Verification = Annotated[
    list[str] | None, option("Rows with identities, LFW's pairs.txt or IJB-C's meta folder. Repeatable.", "PATH")
]
Recipe = Annotated[
    str, option("A built-in recipe, such as linear or paper, or a YAML file such as a run's recipe.yaml.", "NAME|FILE")
]
Epochs = Annotated[int | None, option("Passes over the data. 0 takes no gradient step.")]
Seed = Annotated[int, option("The same seed gives the same result.")]
NoiseSeed = Annotated[int | None, option("Fix the noise, for tests only: whoever knows it can subtract the noise.")]
Keep = Annotated[list[str] | None, option("Input column to write beside the output. Repeatable.", "COLUMN")]
Landmarks = Annotated[Path | None, option("CSV with file, x1, y1 ... x5, y5, to align faces by.", "FILE")]
Detector = Annotated[str | None, option("Find landmarks with 'yunet', or the path of its ONNX file.", "NAME|FILE")]
PushToHub = Annotated[str | None, option("Push to this repository, privately.", "OWNER/NAME")]
License = Annotated[str | None, option("The funnel's licence, for its card, such as cc-by-nc-4.0.", "ID")]
Threshold = Annotated[float | None, option("Use this score, and do not calibrate one.")]
FalseAlarms = Annotated[float, option("Share of searches for a stranger that may find a match.")]
Normalize = Annotated[bool, Option("--normalize", help="Scale each release to length 1, for inner-product indexes.")]
