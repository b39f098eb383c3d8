"""`dvpf.compare`"""

import numpy as np

from dvpf.commands.scoring import blocks_to_score
from dvpf.data.readers import Data, read_releases
from dvpf.errors import explaining_memory
from dvpf.inference.loading import FunnelLike
from dvpf.statistics.comparison import comparison_for, unit


@explaining_memory
def compare(
    probes: Data,
    gallery: Data,
    *,
    blocks: int | None = None,
    funnel: FunnelLike | None = None,
    column: str | None = None,
) -> np.ndarray:
    """Score every probe against every gallery row. Files that different funnels or backbones made are refused.

    Args:
        probes: Released vectors, as a file or an array.
        gallery: The same.
        blocks: For blinded vectors without a stamp, such as arrays, their funnel's `config.blocks`.
        funnel: In place of `blocks`, the funnel that released them.
        column: Where the vectors are in both files, as for `--column`.

    Returns:
        Cosines or, for blinded vectors, blinded scores: [probes, gallery]. A row of NaN or zeros scores NaN.

    Example:
        >>> scores = dvpf.compare("probes.parquet", "gallery.parquet")
        >>> scores = dvpf.compare(z_probes, z_gallery, funnel="runs/blinded")
    """
    tables = [read_releases(probes, column), read_releases(gallery, column)]
    score = comparison_for(blocks_to_score(tables, blocks, funnel))
    first, second = (unit(table.load()) for table in tables)
    scores = score(first, second)
    scores[~first.any(1)] = scores[:, ~second.any(1)] = np.nan
    return scores.numpy()
