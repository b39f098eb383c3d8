"""Commands that prepare data."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dvpf_cli import options as o
from dvpf_cli.options import option
from dvpf_cli.terminal import show

_BACKBONE = "An ArcFace, AdaFace, MagFace or EdgeFace checkpoint, an .onnx face model, or a timm name."


def dataset(
    name: Annotated[str, Argument(help="fairface, morph, celeba, lfw or colored-mnist.", metavar="NAME")],
    output_dir: o.OutputDir,
    source: Annotated[str | None, option("The data set's folder, or its Hub id.", "DIR|ID")] = None,
    backbone: Annotated[str | None, option(f"Store embeddings in place of images. {_BACKBONE}", "NAME|PATH")] = None,
    embeddings: Annotated[str | None, option("Your own vectors, joined by their `file` column.", "PATH")] = None,
    landmarks: o.Landmarks = None,
    detector: o.Detector = None,
    align: Annotated[bool, Option("--align", help="Store aligned 112x112 crops.")] = False,
    races: Annotated[int | None, option("fairface: 6 (the default) or 7. morph: 4 (the default) or 5.")] = None,
    labels: Annotated[str | None, option("lfw: attributes, joined by their `file` column.", "FILE")] = None,
    colors: Annotated[str | None, option("colored-mnist: uniform, biased, or odds such as 3,1,2.", "ODDS")] = None,
    correlation: Annotated[float | None, option("colored-mnist: how often the digit sets the colour, 0 to 1.")] = None,
    seed: o.Seed = 0,
    push_to_hub: o.PushToHub = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Build a data set as train.parquet and test.parquet."""
    options = dict(locals())
    import dvpf

    show("Wrote " + ", ".join(map(str, dvpf.dataset(**options).values())))


def embed(
    data: Annotated[str, Argument(help="An image folder, or a table with images.", metavar="INPUT")],
    output: Annotated[Path, Argument(help="File to write; its ending sets the format.", metavar="OUTPUT")],
    backbone: Annotated[str, option(_BACKBONE, "NAME|PATH")],
    landmarks: o.Landmarks = None,
    detector: o.Detector = None,
    labels: o.Labels = None,
    column: o.Column = None,
    batch_size: Annotated[int, option("Images per forward pass.")] = 32,
    overwrite: o.Overwrite = False,
    faces: Annotated[str, option("Which to take from a photo of several.", "central|largest|all|skip")] = "central",
    person_folders: Annotated[
        bool, Option("--person-folders", help="Write each photo's folder as its identity.")
    ] = False,
    mirror: Annotated[bool, Option("--mirror", help="Average each vector with its mirror image's.")] = False,
    keep_length: Annotated[bool, Option("--keep-length", help="Do not scale face vectors to length 1.")] = False,
    pixel_range: Annotated[str | None, option("The backbone's black and white, such as 0,255.", "LOW,HIGH")] = None,
    channel_order: Annotated[str | None, option("The backbone's order of colours.", "rgb|bgr")] = None,
    layout: Annotated[str | None, option("For an ONNX model.", "nchw|nhwc")] = None,
) -> None:
    """Turn photos into embeddings. Run it again to resume."""
    options = dict(locals())
    import dvpf

    if summary := dvpf.embed(**options):
        show(f"Wrote {summary['rows']:,} vectors of width {summary['width']} to {output}")
