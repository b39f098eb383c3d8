"""How many cells the rows can support, and how wide Z may be with them."""

from dataclasses import dataclass

from dvpf.training.plan import latent_share, usual_width
from dvpf.training.recipe import Recipe
from dvpf.training.training_data import TrainingData


@dataclass(frozen=True)
class MixtureSizes:
    cells: int  # of each partition that the projection matches
    fold_cells: int  # 0 for a linear funnel
    linear_width: int
    folded_width: int

    @classmethod
    def of(cls, recipe: Recipe, data: TrainingData) -> "MixtureSizes":
        sizes = recipe.sizes
        supported = int(data.independent_rows / (sizes.rows_per_cell_and_dimension * data.rank))
        affordable = sizes.most_fold_numbers // data.rank**2
        cells = min(sizes.most_cells, supported, affordable)
        fold_cells = recipe.cells
        if fold_cells is None:
            fold_cells = cells if cells >= max(sizes.least_cells, data.strata / 2) else 0
        by_full_fold = sizes.widening_with_many_strata if data.strata >= sizes.many_strata else sizes.widening
        widening = 1 + by_full_fold * min(fold_cells / sizes.most_cells, 1) ** 0.5
        folded_share = min(latent_share(recipe, data) * widening, 1)
        return cls(
            cells=min(max(cells, sizes.least_cells), 2 * affordable),
            fold_cells=fold_cells,
            linear_width=usual_width(recipe, data),
            folded_width=recipe.latent_dim or max(round(folded_share * data.rank), 1),
        )
