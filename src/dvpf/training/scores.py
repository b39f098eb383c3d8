"""How funnels did on the validation rows. The fields are keys of run.json and of checkpoints."""

from pydantic import Field

from dvpf.attacks.results import Linkage, Result


class Leak(Result):
    """The leakage of one attribute, in the source where it leaks most."""

    strongest: float
    chance: float
    at_most: float | None = None
    rows: int


class Score(Result):
    leakage: dict[str, Leak] = Field(default_factory=dict)
    excess: float = 0.0  # the most by which any attacker beat chance
    mean_excess: float = 0.0  # over attributes and sources
    utility: float
    utility_measure: str = ""
    linkage: dict[str, Linkage] = Field(default_factory=dict)
    barely_hidden: list[str] = Field(default_factory=list)  # findings, where most of the raw advantage is kept
    failed_checks: list[str] | None = None  # None if no limit was judged

    def metrics(self) -> dict[str, float]:
        """Return the fresh attackers' balanced accuracies and the utility, under their names in the logs."""
        attackers = {f"eval_attacker/{name}": leak.strongest for name, leak in self.leakage.items()}
        return attackers | {"eval_utility": self.utility}


class Point(Result):
    width: int
    utility: float | None
    leakage: dict[str, Leak]


class TradeOff(Result):
    """Verification and leakage at a few widths."""

    utility_measure: str
    raw: Point
    funnels: list[Point]  # the widest first
    chosen_width: int
    remark: str | None = None

    def table(self) -> list[list[str]]:
        """Return a header and the rows, as text."""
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
