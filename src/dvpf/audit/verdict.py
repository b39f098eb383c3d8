"""An audit's result in plain words and in a few rows."""

from dvpf.audit.gate import CLEAR_LEAK, is_undecided
from dvpf.audit.results import Findings, Leakage, Line, Measurements

_NOTABLE_GAIN = 0.02


def _attribute_line(name: str, found: Leakage, before: Leakage | None) -> Line:
    (low, high), further, still = found.interval, found.better_placed(), "still " if before else ""
    worst = max(further, key=lambda way: further[way].excess, default=None)
    worst_excess = further[worst].excess if worst else 0.0
    text = f"The strongest attacker scores {found.strongest:.1%} (95% interval {low:.1%} to {high:.1%})"
    text += f" where guessing scores {found.chance:.1%}."
    if before:
        text += f" On the raw rows it scores {before.strongest:.1%}."
    if worst and worst_excess > found.excess + _NOTABLE_GAIN:
        text += f" An attacker {worst} scores {further[worst].strongest:.1%}."
    if is_undecided(found):
        return Line(level="unknown", title=f"Too few rows to tell whether {name} leaks.", text=text)
    if low <= found.chance and worst_excess < CLEAR_LEAK:
        return Line(level="none", title=f"These attackers found no clear leak of {name}.", text=text)
    if low <= found.chance:
        title = f"One row shows no clear leak of {name}, but a better-placed attacker reads it."
        return Line(level="some", title=title, text=text)
    if found.excess < CLEAR_LEAK:
        return Line(level="some", title=f"Some of {name} can {still}be read.", text=text)
    return Line(level="clear", title=f"An attacker can {still}read {name}.", text=text)


def utility_rows(side: Measurements) -> dict[str, float]:
    utility, rows = side.utility, {}
    for scored in utility.scored_pairs().values():
        if fmr := scored.usual_rate:
            rows[f"TMR at FMR {fmr} ({scored.protocol})"] = scored.at_fmr[fmr].tmr or 0.0
        if scored.folds:
            rows[f"{scored.folds}-fold accuracy ({scored.protocol})"] = scored.accuracy
    if utility.task:
        rows[f"accuracy on {utility.task.column}"] = utility.task.accuracy
    if not rows and utility.similarity:
        rows["10 nearest neighbours kept"] = utility.similarity.neighbours_kept
    return rows


def verdict(findings: Findings) -> list[Line]:
    final, raw = findings.final, findings.before
    lines = [_attribute_line(name, found, raw.leakage[name] if raw else None) for name, found in final.leakage.items()]
    before = utility_rows(raw) if raw else {}
    kept = [
        f"{name}: {v:.1%}" + (f" (raw {before[name]:.1%})" if name in before else "")
        for name, v in utility_rows(final).items()
    ]
    if text := "; ".join(kept):
        lines.append(Line(level="utility", title="What is kept.", text=f"{text[0].upper()}{text[1:]}."))
    return lines


def summary_rows(findings: Findings) -> list[list[str]]:
    """A header, then one row per headline figure."""
    sides = findings.sides
    rows = [["", *sides, "chance"]]
    for name, found in findings.final.leakage.items():
        readings = (f"{side.leakage[name].strongest:.1%}" for side in sides.values())
        rows.append([f"{name}: strongest attacker", *readings, f"{found.chance:.1%}"])
    for name in utility_rows(findings.final):
        values = (utility_rows(side).get(name) for side in sides.values())
        digits = 2 if "-fold" in name else 1
        rows.append([name, *("" if value is None else f"{value:.{digits}%}" for value in values), ""])
    return rows
