"""Commands that measure."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from dvpf_cli import options as o
from dvpf_cli.options import option
from dvpf_cli.terminal import show, show_audit, show_table

GATE_FAILED = 3


def demo(output_dir: o.OutputDir = Path("runs/demo"), seed: o.Seed = 0, overwrite: o.Overwrite = False) -> None:
    """Hide the colour of digits and audit the result. Needs no download."""
    import dvpf

    show_audit(dvpf.demo(output_dir, seed=seed, overwrite=overwrite), output_dir / "audit")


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
) -> None:
    """Measure what still leaks, and what is kept."""
    options = dict(locals())
    import dvpf

    metrics = dvpf.audit(**options)
    show_audit(metrics, output_dir)
    if metrics["gate"] and not metrics["gate"]["passed"]:
        raise Exit(GATE_FAILED)


def compare_audits(
    audits: Annotated[list[str], Argument(help="Two or more: an audit's folder, or its metrics.json.")],
    name: Annotated[list[str] | None, option("What to call each audit, in order. Repeatable.", "NAME")] = None,
    output_dir: Annotated[Path | None, option("Folder for the page, the plot and the table.", "DIR")] = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Lay finished audits side by side: a table, and a plot of leakage against utility."""
    import dvpf
    from dvpf.commands.compare_audits import read_audits
    from dvpf.report.side_by_side import COMPARISON_PAGE, table_rows

    dvpf.compare_audits(audits, name=name or (), output_dir=output_dir, overwrite=overwrite)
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
    seed: o.Seed = 0,
    quick: Annotated[bool, Option("--quick", help="Leave out the curve against the attacker's rows.")] = False,
) -> None:
    """Train and audit over a grid of settings. Run it again to resume or extend it."""
    options = dict(locals())
    import dvpf

    cells = dvpf.sweep(**options)
    rows = [[c["run"], f"{c['strongest']:.1%}", f"{c['utility']:.1%}", "yes" if c["pareto"] else ""] for c in cells]
    show_table([["run", "strongest attacker", cells[0]["utility_measure"], "Pareto"], *rows])
    show(f"Plots and tables: {output_dir}")
