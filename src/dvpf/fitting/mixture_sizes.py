"""How many cells the rows can support, and how wide Z may be with them."""

from dataclasses import dataclass

from dvpf.fitting.recipe import Recipe
from dvpf.fitting.training_data import TrainingData

_MOST_CELLS = 32  # a release costs cells times rank², and more of them hid no more
_ROWS_PER_CELL_AND_DIMENSION = 4.0
_LEAST_CELLS_TO_FOLD = 8
_MOST_FOLD_NUMBERS = 2**22  # keeps the weights under 20 MB
# Shares of Z's width, chosen on validation rows. Finer strata make the projection drop more of what tells people
# apart, which a wider Z gives back.
_WIDENING_BY_A_FULL_FOLD = 0.35
_WIDENING_WITH_MANY_STRATA = 0.46


@dataclass(frozen=True)
class MixtureSizes:
    cells: int  # of each partition that the projection matches
    fold_cells: int  # 0 for a linear funnel
    linear_width: int
    folded_width: int

    @classmethod
    def of(cls, recipe: Recipe, data: TrainingData, linear_share: float) -> "MixtureSizes":
        supported = int(data.independent_rows / (_ROWS_PER_CELL_AND_DIMENSION * data.rank))
        affordable = _MOST_FOLD_NUMBERS // data.rank**2
        cells = min(_MOST_CELLS, supported, affordable)
        fold_cells = cells if cells >= max(_LEAST_CELLS_TO_FOLD, data.strata / 2) else 0
        fold_cells = fold_cells if recipe.cells is None else recipe.cells
        full = _WIDENING_WITH_MANY_STRATA if data.strata > 4 else _WIDENING_BY_A_FULL_FOLD
        widening = 1 + full * min(fold_cells / _MOST_CELLS, 1) ** 0.5
        linear, folded = (max(round(share * data.rank), 1) for share in (linear_share, min(linear_share * widening, 1)))
        return cls(
            min(max(cells, _LEAST_CELLS_TO_FOLD), 2 * affordable),
            fold_cells,
            recipe.latent_dim or linear,
            recipe.latent_dim or folded,
        )
