"""The commands that need all of `dvpf`. Each passes its options on under the same names."""

import gc
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Exit, Option

from dvpf_cli import options as o
from dvpf_cli.options import option
from dvpf_cli.terminal import beside_chance, show, show_audit, show_run, show_table

_BACKBONE = "sface, an ArcFace, AdaFace, MagFace or EdgeFace checkpoint, an .onnx face model, or a timm name."

_GATE_FAILED = 3

FunnelArgument = Annotated[str, Argument(help="A run folder or Hub id.", metavar="FUNNEL")]
AllowFailedGate = Annotated[bool, Option("--allow-failed-gate", help="Go on although the audit's gate did not pass.")]


def _function(name: str) -> Any:
    """Import one of `dvpf`. Its libraries make a million lasting objects, which take seconds to search for garbage."""
    if "dvpf" in sys.modules:
        return getattr(sys.modules["dvpf"], name)
    if find_spec("dvpf") is None:
        raise SystemExit("Error: Only `dvpf gallery` is installed here. In the dvpf checkout, run: pip install .")
    gc.disable()
    function = getattr(import_module("dvpf"), name)
    gc.freeze()
    gc.enable()
    return function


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
    show("Wrote " + ", ".join(map(str, _function("dataset")(**locals()).values())))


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
    if summary := _function("embed")(**locals()):
        show(f"Wrote {summary['rows']:,} vectors of width {summary['width']} to {output}")


def train(
    data: o.TrainingData,
    output_dir: o.OutputDir,
    sensitive: o.Sensitive = None,
    utility: o.Utility = None,
    validation: Annotated[
        list[str] | None, option("Rows to choose checkpoints on; held out of --data otherwise.", "PATH")
    ] = None,
    model: Annotated[
        str | None, option("mixture (the default for vectors), unlink, or a paper's dispf, genpf, vib or club.", "NAME")
    ] = None,
    recipe: o.Recipe = "default",
    alpha: Annotated[float | None, option("Weight of the leakage terms.")] = None,
    beta: Annotated[float | None, option("Weight of I(X;Z), for vib and club.")] = None,
    latent_dim: Annotated[int | None, option("Width of Z. Smaller hides more and keeps less.")] = None,
    epochs: o.Epochs = None,
    batch_size: Annotated[int | None, option("Rows per batch and process.")] = None,
    seed: o.Seed = 0,
    max_leakage: Annotated[
        float | None, option("Find the most useful funnel within this of chance, such as 0.10.")
    ] = None,
    release: Annotated[str | None, option("Release a sample or the mean.", "sample|mean")] = None,
    labels: o.LabelFiles = None,
    validation_labels: o.LabelFiles = None,
    column: o.Column = None,
    identity: o.Identity = None,
    backbone: Annotated[
        str | None, option("For images, a model to fine-tune; for vectors, its name.", "NAME|PATH")
    ] = None,
    backbone_layer: Annotated[str | None, option("Cut the backbone after this layer.", "NAME")] = None,
    init_from: Annotated[Path | None, option("Start from this run's weights and alpha.", "RUN")] = None,
    epsilon: Annotated[float | None, option("Make each release (epsilon, delta) locally private.")] = None,
    delta: Annotated[float | None, option("Goes with --epsilon.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --output-dir.")] = False,
    mixed_precision: Annotated[str | None, option("Also set by accelerate launch.", "no|bf16|fp16")] = None,
    gradient_accumulation: Annotated[int, option("Batches per update.")] = 1,
    log_with: Annotated[
        list[str] | None, option("An Accelerate tracker, such as tensorboard. Repeatable.", "NAME")
    ] = None,
    push_to_hub: o.PushToHub = None,
    bins: Annotated[int | None, option("Ranges to cut a numeric column into; 0 takes each number as a class.")] = None,
    unlabelled: Annotated[list[str] | None, option("Rows without labels, to fit on too. Repeatable.", "PATH")] = None,
    min_tmr: Annotated[
        float | None, option("Find the least leaky funnel that keeps this TMR at FMR 1e-3, such as 0.95.")
    ] = None,
    push_checkpoint: Annotated[
        bool, Option("--push-checkpoint", help="Push the checkpoint too, for --resume on another machine.")
    ] = False,
    license: o.License = None,
    verification: Annotated[
        list[str] | None, option("Rows with identities, to measure TMR and choose the width on. Repeatable.", "PATH")
    ] = None,
    blind: Annotated[
        bool, Option("--blind", help="Train the blinded funnel. It needs no labels, and has its own score.")
    ] = False,
    blocks: Annotated[int | None, option("Blocks of a blinded funnel; 8 unless that costs too much TMR.")] = None,
    enrolled: Annotated[
        list[str] | None, option("Your own people's rows, without labels, to fit the funnel to. Repeatable.", "PATH")
    ] = None,
) -> None:
    """Train a funnel that hides the sensitive columns."""
    _function("train")(**locals())
    show_run(output_dir)


def apply(
    funnel: FunnelArgument,
    data: Annotated[str, Argument(help="Rows to release.", metavar="INPUT")],
    output: Annotated[Path, Argument(help="File to write; its ending sets the format.", metavar="OUTPUT")],
    keep: o.Keep = None,
    labels: o.Labels = None,
    column: o.Column = None,
    seed: o.NoiseSeed = None,
    overwrite: o.Overwrite = False,
    normalize: o.Normalize = False,
    decoded: Annotated[bool, Option("--decoded", help="Release the decoder's output, at the input's width.")] = False,
) -> None:
    """Release one vector for each row."""
    _function("apply")(**locals())
    show(f"Wrote {output}")


def search(
    gallery: Annotated[str, Argument(help="Released vectors to search.", metavar="GALLERY")],
    probes: Annotated[str, Argument(help="Released vectors to search for.", metavar="PROBES")],
    output: Annotated[Path, Argument(help="A .parquet, .csv, .tsv or .jsonl file to write.", metavar="OUTPUT")],
    top_k: Annotated[int, option("Gallery rows to list for each probe.")] = 5,
    false_alarms: o.FalseAlarms = 0.01,
    threshold: o.Threshold = None,
    column: o.Column = None,
    identity: o.Identity = None,
    overwrite: o.Overwrite = False,
    blocks: Annotated[int | None, option("For blinded vectors that have lost their stamp, their blocks.")] = None,
    funnel: Annotated[str | None, option("The funnel that released vectors without a stamp.", "RUN|ID")] = None,
) -> None:
    """Find each probe's nearest gallery rows, and say which of them match."""
    found = _function("search")(**locals())
    best = found[found["rank"] == 1]
    show(
        f"{best['match'].sum():,} of {len(best):,} probes match, at a threshold of "
        f"{best['threshold'].iloc[0]:.4f}. Wrote {output}"
    )


def _parse_odds(entries: list[str]) -> dict[str, float]:
    try:
        return {entry.rpartition("=")[0]: float(entry.rpartition("=")[2]) for entry in entries}
    except ValueError:
        raise BadParameter("Write each as CLASS=WEIGHT, such as red=2.", param_hint="--odds") from None


def generate(
    run: Annotated[Path, Argument(help="A run trained with --model genpf.", metavar="RUN")],
    output_dir: o.OutputDir,
    data: Annotated[str | None, option("Re-render these rows; without it, sample from the prior.", "PATH")] = None,
    count: Annotated[int, option("Synthetic rows to draw.")] = 1000,
    odds: Annotated[
        list[str] | None, option("Odds of a class; red=1 alone makes all red. Repeatable.", "CLASS=WEIGHT")
    ] = None,
    keep: o.Keep = None,
    training_data: Annotated[str | None, option("Check the output for copies of these rows.", "PATH")] = None,
    labels: o.Labels = None,
    column: o.Column = None,
    seed: o.NoiseSeed = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Draw synthetic rows, or re-render rows with a new sensitive class."""
    options = {**locals(), "odds": _parse_odds(odds or [])}
    record = _function("generate")(**options)
    for name, found in (record["leakage"] or {}).items():
        show(f"The strongest attacker reads the original {name} at {beside_chance(found)}.")
    if copies := record["copies"]:
        show(f"{len(copies['copies']):,} of {copies['rows_checked']:,} rows checked are near copies of training rows.")
    show(f"Wrote {record['rows']:,} rows to {output_dir / 'data.parquet'}; see {output_dir / 'sheet.png'}")


def export(
    funnel: FunnelArgument,
    output: Annotated[Path, Argument(help="The .onnx file to write.", metavar="OUTPUT")],
    overwrite: o.Overwrite = False,
    backbone: Annotated[
        str | None, option("Put this backbone in the graph, which then takes crops.", "NAME|PATH")
    ] = None,
    normalize: o.Normalize = False,
    data: Annotated[
        list[str] | None, option("The training rows, to measure impostor scores that the funnel lacks.", "PATH")
    ] = None,
    column: o.Column = None,
    identity: o.Identity = None,
    allow_failed_gate: AllowFailedGate = False,
) -> None:
    """Write a funnel as ONNX, checked against torch."""
    difference = _function("export")(**locals())
    show(f"Wrote {output}; it agrees with torch to {difference:.1g}.")


def push(
    source: Annotated[Path, Argument(help="A run folder, or a folder from `dvpf dataset`.", metavar="FOLDER")],
    repo_id: Annotated[str, Argument(help="The repository, as owner/name.", metavar="REPO")],
    public: Annotated[bool, Option("--public", help="Let anyone download it.")] = False,
    audit: Annotated[Path | None, option("An audit of this funnel, for its card and thresholds.", "DIR")] = None,
    include: Annotated[list[str] | None, option("Also push this part of the run, such as generator.", "NAME")] = None,
    license: o.License = None,
    public_training_rows: Annotated[
        bool, Option("--public-training-rows", help="Everyone may know who trained the funnel; --public needs this.")
    ] = False,
    allow_failed_gate: AllowFailedGate = False,
) -> None:
    """Push a funnel or data set to the Hub, with its card."""
    show(f"Pushed to {_function('push')(**locals())}")


def demo(output_dir: o.OutputDir = Path("runs/demo"), seed: o.Seed = 0, overwrite: o.Overwrite = False) -> None:
    """Hide the colour of digits and audit the result. Needs no download."""
    show_audit(_function("demo")(output_dir, seed=seed, overwrite=overwrite), output_dir / "audit")


def audit(
    output_dir: o.OutputDir,
    sensitive: o.Sensitive = None,
    funnel: Annotated[
        str | None, option("Measure its releases beside the raw rows. It may be an .onnx file.", "RUN")
    ] = None,
    data: Annotated[str | None, option("Rows to split into attack and test rows.", "PATH")] = None,
    attack_data: Annotated[list[str] | None, option("Rows that attackers learn from. Repeatable.", "PATH")] = None,
    test_data: o.TestData = None,
    verification: o.Verification = None,
    second_data: Annotated[str | None, option("Another data set to attack.", "PATH")] = None,
    utility: o.Utility = None,
    labels: o.LabelFiles = None,
    test_labels: o.Labels = None,
    column: o.Column = None,
    identity: o.Identity = None,
    fail_above: Annotated[
        float | None, option("Exit with 3 unless the leak is shown to be within this of chance, such as 0.10.")
    ] = None,
    quick: Annotated[bool, Option("--quick", help="Skip the side attacks and t-SNE.")] = False,
    attach: Annotated[bool, Option("--attach", help="Store the result and thresholds in the funnel's folder.")] = False,
    seed: o.Seed = 0,
    overwrite: o.Overwrite = False,
    unlabelled: Annotated[
        list[str] | None, option("Raw rows that the attacker labels for itself. Repeatable.", "PATH")
    ] = None,
    policy: Annotated[Path | None, option("A YAML file with further limits for the gate.", "FILE")] = None,
    decoded: Annotated[bool, Option("--decoded", help="Measure the decoder's output in place of Z.")] = False,
    released: Annotated[
        list[str] | None, option("In place of --funnel, what any mechanism made of the rows. Repeatable.", "PATH")
    ] = None,
    key: Annotated[str | None, option("Column that pairs --released with the raw rows.", "NAME")] = None,
    blocks: Annotated[int | None, option("Blocks of blinded releases that have lost their stamp.")] = None,
    system: Annotated[str | None, option("The system's name, for the report's first sheet.", "TEXT")] = None,
    purpose: Annotated[str | None, option("What the system is for.", "TEXT")] = None,
    owner: Annotated[str | None, option("Who is responsible for it.", "TEXT")] = None,
    reference: Annotated[
        list[str] | None, option("Labelled rows, from which to guess the labels that yours lack. Repeatable.", "PATH")
    ] = None,
    enrolled: Annotated[
        list[str] | None, option("The rows that the funnel was fitted on, to score apart. Repeatable.", "PATH")
    ] = None,
) -> None:
    """Measure what still leaks, and what is kept."""
    metrics = _function("audit")(**locals())
    show_audit(metrics, output_dir)
    if metrics["gate"] and not metrics["gate"]["passed"]:
        raise Exit(_GATE_FAILED)


def compare_audits(
    audits: Annotated[list[str], Argument(help="Two or more: an audit's folder, or its metrics.json.")],
    name: Annotated[list[str] | None, option("What to call each audit, in order. Repeatable.", "NAME")] = None,
    output_dir: Annotated[Path | None, option("Folder for the page, the plot and the table.", "DIR")] = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Lay finished audits side by side: a table, and a plot of leakage against utility."""
    _function("compare_audits")(audits, name=name or (), output_dir=output_dir, overwrite=overwrite)
    from dvpf.commands.compare_audits import read_audits
    from dvpf.report.side_by_side import COMPARISON_PAGE, table_rows

    show_table(table_rows(read_audits(audits, name or ())))
    show("Add --output-dir for the plot." if output_dir is None else f"Page and plot: {output_dir / COMPARISON_PAGE}")


def sweep(
    data: o.TrainingData,
    output_dir: o.OutputDir,
    sensitive: o.Sensitive = None,
    model: Annotated[list[str] | None, option("Models to try. Repeatable.", "NAME")] = None,
    alpha: Annotated[list[float] | None, option("Alphas to try. Repeatable.")] = None,
    beta: Annotated[list[float] | None, option("Betas to try. Repeatable.")] = None,
    latent_dim: Annotated[list[int] | None, option("Latent sizes to try. Repeatable.")] = None,
    utility: o.Utility = None,
    recipe: o.Recipe = "default",
    epochs: o.Epochs = None,
    attack_data: o.AttackData = None,
    test_data: o.TestData = None,
    verification: o.Verification = None,
    labels: o.LabelFiles = None,
    column: o.Column = None,
    identity: o.Identity = None,
    seed: Annotated[list[int], option("Repeat to see the spread over seeds. The first picks the held-out rows.")] = [0],  # noqa: B006
    quick: Annotated[bool, Option("--quick", help="Leave out the curve against the attacker's rows.")] = False,
) -> None:
    """Train and audit over a grid of settings. Run it again to resume or extend it."""
    cells = _function("sweep")(**locals())
    from dvpf.report.sweep_results import summary_rows

    show_table(summary_rows(cells))
    show(f"Plots and tables: {output_dir}")


COMMANDS = (demo, dataset, embed, train, apply, search, audit, compare_audits, sweep, generate, export, push)
