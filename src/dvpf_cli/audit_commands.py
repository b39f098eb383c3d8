"""Commands that measure."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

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
    funnel: Annotated[str | None, option("Measure this funnel's releases beside the raw rows.", "RUN")] = None,
    data: Annotated[str | None, option("Rows to split into attack and test rows.", "PATH")] = None,
    attack_data: o.AttackData = None,
    test_data: o.TestData = None,
    verification: o.Verification = None,
    second_data: Annotated[str | None, option("Another data set to attack.", "PATH")] = None,
    utility: o.Utility = None,
    labels: o.Labels = None,
    test_labels: o.Labels = None,
    column: o.Column = None,
    identity: o.Identity = None,
    fail_above: Annotated[
        float | None, option("Exit with 3 if an attacker is more than this above chance, such as 0.10.")
    ] = None,
    quick: Annotated[bool, Option("--quick", help="Skip the side attacks and t-SNE.")] = False,
    attach: Annotated[bool, Option("--attach", help="Store the result and thresholds in the funnel's folder.")] = False,
    seed: o.Seed = 0,
    overwrite: o.Overwrite = False,
) -> None:
    """Measure what still leaks, and what is kept."""
    options = dict(locals())
    import dvpf

    metrics = dvpf.audit(**options)
    show_audit(metrics, output_dir)
    if (gate := metrics["gate"]) and not gate["passed"]:
        for name in gate["over"]:
            print(f"Gate failed: {name!r} reads over {100 * gate['limit']:.1f} points above chance.", file=sys.stderr)
        for name in gate["undecided"]:
            print(f"Gate failed: too few test rows to tell whether {name!r} is within the limit.", file=sys.stderr)
        raise Exit(GATE_FAILED)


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
) -> None:
    """Train and audit over a grid of settings. Run it again to resume or extend it."""
    options = dict(locals())
    import dvpf

    cells = dvpf.sweep(**options)
    rows = [[c["run"], f"{c['strongest']:.1%}", f"{c['utility']:.1%}", "yes" if c["pareto"] else ""] for c in cells]
    show_table([["run", "strongest attacker", cells[0]["utility_measure"], "Pareto"], *rows])
    show(f"Plots and tables: {output_dir}")
