"""What a funnel costs and who bears that cost, in plain words."""

from collections.abc import Iterator

from dvpf.audit.results import FalseMatches, Line, Measurements, Verification

_HEADLINE_RATES = ("1e-3", "1e-4", "1e-5")


def one_in(rate: float) -> str:
    return f"1 in {float(f'{1 / rate:.2g}'):,.0f}" if rate > 0 else "none"


def _shown_rates(scored: Verification) -> list[str]:
    """The usual false match rate, and the strictest that the pairs allow."""
    measured = [fmr for fmr in _HEADLINE_RATES if scored.at_fmr[fmr].tmr is not None]
    return list(dict.fromkeys([*measured[:1], *measured[-1:]])) or ([scored.usual_rate] if scored.usual_rate else [])


def utility_rows(side: Measurements) -> dict[str, float]:
    utility, rows = side.utility, {}
    for scored in utility.scored_pairs().values():
        for fmr in _shown_rates(scored):
            rows[f"TMR at FMR {fmr} ({scored.protocol})"] = scored.at_fmr[fmr].tmr or 0.0
        if scored.open_set:
            rows[f"found by a search at {scored.open_set.false_alarms:.0%} false alarms"] = scored.open_set.identified
        if scored.folds:
            rows[f"{scored.folds}-fold accuracy ({scored.protocol})"] = scored.accuracy
    if utility.task:
        rows[f"accuracy on {utility.task.column}"] = utility.task.accuracy
    if not rows and utility.similarity:
        rows["10 nearest neighbours kept"] = utility.similarity.neighbours_kept
    return rows


def _change(after: float | None, before: float | None) -> str:
    return f"{after or 0:.1%}" if before is None else f"{after or 0:.1%} (raw {before:.1%})"


def _matching(scored: Verification, raw: Verification | None) -> Iterator[str]:
    rates = [
        f"{_change(scored.at_fmr[fmr].tmr, raw.at_fmr[fmr].tmr if raw else None)} at {one_in(float(fmr))}"
        for fmr in _shown_rates(scored)
    ]
    if rates:
        yield (
            "The true match rate (TMR) is how often two records of one person are accepted; the false match rate "
            f"(FMR) is how often those of two people are. TMR is {' and '.join(rates)} false matches."
        )
    if search := scored.open_set:
        before = raw.open_set.identified if raw and raw.open_set else None
        yield (
            f"A search among {search.gallery:,} people finds the right one {_change(search.identified, before)} of the "
            f"time, when {search.false_alarms:.0%} of strangers raise a false alarm."
        )


def cost_line(final: Measurements, raw: Measurements | None) -> Line | None:
    utility, sentences = final.utility, list[str]()
    if pairs := utility.scored_pairs():
        key = max(pairs, key=lambda key: pairs[key].impostor_pairs)
        sentences += _matching(pairs[key], raw.utility.scored_pairs()[key] if raw else None)
    if utility.task:
        before = raw.utility.task.accuracy if raw and raw.utility.task else None
        sentences.append(f"Accuracy on {utility.task.column} is {_change(utility.task.accuracy, before)}.")
    if not sentences and utility.similarity:
        sentences.append(
            f"A row keeps {utility.similarity.neighbours_kept:.1%} of its 10 nearest neighbours. The cost to matching "
            "was not measured: that needs rows with identities."
        )
    title = "What it costs." if raw else "What these vectors can do."
    return Line(level="utility", topic="cost", title=title, text=" ".join(sentences)) if sentences else None


def _false_rejects(final: Measurements, raw: Measurements | None) -> Iterator[str]:
    scored = final.utility.verification
    for column, groups in final.utility.group_errors().items():
        if len(groups) < 2 or scored is None or scored.usual_rate is None:
            continue
        order, before = (
            sorted(groups, key=lambda name: groups[name].fnmr),
            raw.utility.group_errors().get(column, {}) if raw else {},
        )
        worst, best = (
            f"{_change(groups[name].fnmr, before[name].fnmr if name in before else None)} for {name!r}"
            for name in (order[-1], order[0])
        )
        yield (
            f"By {column}, at FMR {one_in(float(scored.usual_rate))}, the right person is rejected {worst} and {best}."
        )


def _false_matches(final: Measurements, raw: Measurements | None) -> Iterator[str]:
    def tables(side: Measurements) -> dict[tuple[str, str], FalseMatches]:
        by_column = side.utility.false_matches.groups if side.utility.false_matches else side.utility.group_errors()
        return {(column, name): group for column, groups in by_column.items() for name, group in groups.items()}

    groups, before = tables(final), tables(raw) if raw else {}
    if len(groups) < 2:
        return
    worst = max(groups, key=lambda key: (groups[key].fmr_interval or (0, 0))[0])
    if groups[worst].fmr > 0:
        earlier = f" (raw {one_in(before[worst].fmr)})" if worst in before else ""
        overall = (
            f", against {one_in(final.utility.false_matches.overall.fmr)} overall"
            if final.utility.false_matches
            else ""
        )
        yield (
            f"Two different people are confused most within {worst[0]} {worst[1]!r}: "
            f"{one_in(groups[worst].fmr)}{earlier}{overall}."
        )


def who_pays_line(final: Measurements, raw: Measurements | None) -> Line | None:
    sentences = [*_false_rejects(final, raw), *_false_matches(final, raw)]
    if sentences and not final.utility.group_errors():
        sentences.append("False rejects by group were not measured: they need rows with identities and the attribute.")
    title = "Who bears the cost." if raw else "Who bears the errors."
    return Line(level="utility", topic="who_pays", title=title, text=" ".join(sentences)) if sentences else None
