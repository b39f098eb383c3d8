"""The formats of the audit's files. An older metrics.json only lacks keys, which the result classes default."""

from typing import Any

METRICS_FORMAT = 1
POLICY_FORMAT = 1


def upgrade_sweep_cell(cell: dict[str, Any]) -> dict[str, Any]:
    """Add the figures that older sweeps did not record."""
    return {"estimator": None, "attacker": None, "complexity": None, "utility_information": None, "by_rows": []} | cell
