"""# TEMPORARY"""

import numpy as np

COLORS = ("red", "green", "blue")


def paint(grey: np.ndarray, colors: np.ndarray) -> np.ndarray:
    return grey[..., None] * np.eye(len(COLORS), dtype=grey.dtype)[colors][:, None, None]
