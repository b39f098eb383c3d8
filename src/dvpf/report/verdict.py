"""An audit's result in plain words and in a few rows."""

from pathlib import Path
from typing import Any

from dvpf.audit.verification import usual_rate
from dvpf.data.atomic import read_json

METRICS = "metrics.json"
METRICS_FORMAT = 1
_CLEAR_LEAK = 0.10


def read_metrics(path: Path) -> dict[str, Any]:
    return read_json(path / METRICS if path.is_dir() else path, METRICS_FORMAT)


def sides_of(metrics: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {name: metrics[name] for name in ("raw", "released") if metrics[name]}


def _is_undecided(found: dict[str, Any], limit: float = _CLEAR_LEAK) -> bool:
    """Whether the test rows are so few that both no leak and a clear one would fit them."""
    low, high = found["interval"]
    return bool(low <= found["chance"] and high - found["chance"] > max(limit, _CLEAR_LEAK))


def gate(metrics: dict[str, Any], limit: float) -> dict[str, Any]:
    leakage = (metrics["released"] or metrics["raw"])["leakage"]
    over = [name for name, found in leakage.items() if found["strongest"] - found["chance"] > limit]
    undecided = [name for name, found in leakage.items() if name not in over and _is_undecided(found, limit)]
    return {"limit": limit, "passed": not (over or undecided), "over": over, "undecided": undecided}


def stronger_attackers(found: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The readings that are reported apart from the headline."""
    second = found.get("second_data") or {}
    readings = {
        "averaging 10 releases of each row": found.get("repeated_releases"),
        "combining several photos of a person": found.get("several_photos"),
        "on the second data set": found.get("second_data"),
        "combining several photos on the second data set": second.get("several_photos"),
    }
    return {name: reading for name, reading in readings.items() if reading}


def _attribute_sentence(name: str, found: dict[str, Any], before: dict[str, Any] | None) -> dict[str, str]:
    excess, (low, high) = found["strongest"] - found["chance"], found["interval"]
    further = stronger_attackers(found)
    worst = max(further, key=lambda way: further[way]["strongest"] - further[way]["chance"], default=None)
    worst_excess = further[worst]["strongest"] - further[worst]["chance"] if worst else 0.0
    if _is_undecided(found):
        level, title = "unknown", f"Too few rows to tell whether {name} leaks."
    elif low <= found["chance"] and worst_excess < _CLEAR_LEAK:
        level, title = "none", f"These attackers found no clear leak of {name}."
    elif low <= found["chance"]:
        level, title = "some", f"One row shows no clear leak of {name}, but a better-placed attacker reads it."
    elif excess < _CLEAR_LEAK:
        level, title = "some", f"Some of {name} can {'still ' * bool(before)}be read."
    else:
        level, title = "clear", f"An attacker can {'still ' * bool(before)}read {name}."
    text = f"The strongest attacker scores {found['strongest']:.1%} (95% interval {low:.1%} to {high:.1%})"
    text += f" where guessing scores {found['chance']:.1%}."
    if before:
        text += f" On the raw rows it scores {before['strongest']:.1%}."
    if worst and worst_excess > excess + 0.02:
        text += f" An attacker {worst} scores {further[worst]['strongest']:.1%}."
    return {"level": level, "title": title, "text": text}


def utility_rows(side: dict[str, Any]) -> dict[str, float]:
    utility, rows = side["utility"], {}
    for key in ("verification", "protocol"):
        if key in utility and (fmr := usual_rate(utility[key])):
            rows[f"TMR at FMR {fmr} ({utility[key]['protocol']})"] = utility[key]["at_fmr"][fmr]["tmr"]
        if "folds" in utility.get(key, {}):
            rows[f"{utility[key]['folds']}-fold accuracy ({utility[key]['protocol']})"] = utility[key]["accuracy"]
    if "task" in utility:
        rows[f"accuracy on {utility['task']['column']}"] = utility["task"]["accuracy"]
    if not rows and "similarity" in utility:
        rows["10 nearest neighbours kept"] = utility["similarity"]["neighbours_kept"]
    return rows


def verdict(metrics: dict[str, Any]) -> list[dict[str, str]]:
    final, raw = metrics["released"] or metrics["raw"], metrics["raw"] if metrics["released"] else None
    lines = [_attribute_sentence(name, found, raw and raw["leakage"][name]) for name, found in final["leakage"].items()]
    before = utility_rows(raw) if raw else {}
    kept = [
        f"{name}: {v:.1%}" + (f" (raw {before[name]:.1%})" if name in before else "")
        for name, v in utility_rows(final).items()
    ]
    if kept:
        text = "; ".join(kept)
        lines.append({"level": "utility", "title": "What is kept.", "text": f"{text[0].upper()}{text[1:]}."})
    return lines


def summary_rows(metrics: dict[str, Any]) -> list[list[str]]:
    """A header, then one row per headline figure."""
    sides = sides_of(metrics)
    final = list(sides.values())[-1]
    rows = [["", *sides, "chance"]]
    for name, found in final["leakage"].items():
        rows.append(
            [
                f"{name}: strongest attacker",
                *(f"{s['leakage'][name]['strongest']:.1%}" for s in sides.values()),
                f"{found['chance']:.1%}",
            ]
        )
    for name in utility_rows(final):
        values = (utility_rows(side).get(name) for side in sides.values())
        rows.append(
            [
                name,
                *("" if value is None else f"{value:.2%}" if "fold" in name else f"{value:.1%}" for value in values),
                "",
            ]
        )
    return rows
