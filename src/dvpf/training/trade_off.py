"""The trade-off between verification and leakage at a few widths. The fields are keys of run.json."""

from dvpf.attacks.results import Result
from dvpf.errors import listing
from dvpf.training.hiding import Leak
from dvpf.training.settings import WidthSettings


class Point(Result):
    width: int
    utility: float | None
    leakage: dict[str, Leak]


class TradeOff(Result):
    utility_measure: str
    raw: Point
    funnels: list[Point]  # the widest first
    chosen_width: int
    remark: str | None = None

    def table(self) -> list[list[str]]:
        """A header and the rows, as text."""
        leaks = self.raw.leakage
        rows = [
            ["Width", self.utility_measure, *(f"{name} (chance {leak.chance:.1%})" for name, leak in leaks.items())]
        ]
        titles = [f"{point.width}{' (chosen)' * (point.width == self.chosen_width)}" for point in self.funnels]
        for title, point in zip([f"{self.raw.width} (raw)", *titles], [self.raw, *self.funnels], strict=True):
            figures = [point.utility, *(point.leakage[n].strongest if n in point.leakage else None for n in leaks)]
            rows.append([title, *("not measured" if figure is None else f"{figure:.1%}" for figure in figures)])
        return rows

    def as_text(self) -> str:
        rows = self.table()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "".join("  ".join(map(str.rjust, row, widths)) + "\n" for row in rows)

    def sentences(self) -> list[str]:
        if self.raw.leakage:
            leakage = "The leakage is that of a few quick attackers on the validation rows; an audit may find more."
        else:
            leakage = "No labels were there to measure leakage, so nothing shows yet what this funnel hides."
        return [*filter(None, [self.remark]), leakage, "To take another width, train with --latent-dim."]


def hides(point: Point, raw: Point, settings: WidthSettings) -> bool:
    """Whether every attribute that can be read from the raw rows has lost enough of its lead over chance."""
    for name, before in raw.leakage.items():
        lead = before.strongest - before.chance
        if name not in point.leakage or lead <= settings.least_lead:
            continue
        if point.leakage[name].strongest - before.chance > (1 - settings.enough_hidden) * lead:
            return False
    return True


def remark_on(trade_off: TradeOff, settings: WidthSettings) -> str | None:
    """What to say when no width both keeps verification and hides."""
    raw = trade_off.raw
    if raw.utility is None:
        return None
    floor = raw.utility - settings.usual_loss - settings.tolerance
    useful = [point for point in trade_off.funnels if (point.utility or 0) >= floor]
    if any(hides(point, raw, settings) for point in useful):
        return None
    (chosen,) = (point for point in trade_off.funnels if point.width == trade_off.chosen_width)
    aim = f"keeps TMR within {100 * settings.usual_loss:g} points of the raw rows'"
    cost = f"The chosen width gives up {100 * max(raw.utility - (chosen.utility or 0), 0):.1f} points"
    if not chosen.leakage:
        return f"No width that was tried {aim}. {cost}."
    readings = [f"{name} at {leak.strongest:.1%}" for name, leak in chosen.leakage.items()]
    return (
        f"No width that was tried gives both: none {aim} and also hides most of {listing(raw.leakage)}. "
        f"{cost}, and attackers still read {', '.join(readings)}."
    )
