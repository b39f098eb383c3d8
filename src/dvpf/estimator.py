"""A funnel as a scikit-learn transformer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from dvpf.commands.apply import apply
from dvpf.commands.train import train
from dvpf.errors import DvpfError


def _label_columns(labels: Any, rows: int) -> dict[str, np.ndarray]:
    """Return one attribute, or several that are given as a table's columns or as a list of sequences, by name."""
    table = np.asarray(list(labels.values()) if isinstance(labels, Mapping) else labels)
    is_by_attribute = isinstance(labels, Mapping) or (isinstance(labels, list | tuple) and len(labels) != rows)
    if table.ndim == 1:
        table = table[:, None]
    elif is_by_attribute:
        table = table.T
    if table.ndim != 2 or len(table) != rows:
        raise DvpfError(
            f"The labels have shape {np.shape(labels)} for {rows} rows. Give one row of labels per row of X."
        )
    return {f"sensitive_{n}": values for n, values in enumerate(table.T)}


@dataclass(kw_only=True, eq=False, repr=False)
class FunnelTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A funnel as a scikit-learn transformer.

    Args:
        model, recipe, alpha, beta, latent_dim, epochs, max_leakage: As for `dvpf.train`.
        random_state: The seed, or a NumPy random state to draw it from.
        blind, blocks: As for `dvpf.train`. The output is then compared by `dvpf.compare(a, b, funnel=self.funnel_)`.

    Example:
        >>> z = dvpf.FunnelTransformer(latent_dim=64).fit(x, gender).transform(x_new)
    """

    model: str | None = None
    recipe: Any = "default"
    alpha: float | None = None
    beta: float | None = None
    latent_dim: int | None = None
    epochs: int | None = None
    max_leakage: float | None = None
    random_state: Any = 0
    blind: bool = False
    blocks: int | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]  # the funnel computes in it, whatever it is given
        return tags

    def fit(self, X: Any, y: Any = None, *, sensitive: Any = None, identity: Any = None) -> Self:
        """Train the funnel.

        Args:
            X: Vectors, [rows, width].
            y: The labels to hide or, together with `sensitive`, the labels to keep. A blinded funnel needs none.
            sensitive: The labels to hide, one column per attribute.
            identity: Each row's person, so that nobody is both trained and validated on.

        Returns:
            This transformer.
        """
        X = validate_data(self, X, dtype=np.float32)
        if y is None and sensitive is None and not self.blind:
            raise DvpfError("Give the labels to hide as y or as sensitive=, or set blind=True, which needs none.")
        keeps_y = y is not None and (sensitive is not None or self.model == "vib")
        hidden = sensitive if keeps_y or y is None else y
        columns = {} if hidden is None else _label_columns(hidden, len(X))
        labels = dict(columns)
        if keeps_y:
            labels["utility"] = np.asarray(y)
        if identity is not None:
            labels["identity"] = np.asarray(identity)
        settings = self.get_params()
        seed = settings.pop("random_state")
        seed = seed if isinstance(seed, int) else int(check_random_state(seed).randint(2**31))
        utility = "utility" if keeps_y else None
        self.funnel_ = train(X, list(columns), labels=labels or None, utility=utility, seed=seed, **settings)
        self._n_features_out = self.funnel_.config.latent_dim
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Release one vector for each row.

        Args:
            X: Vectors, [rows, width].

        Returns:
            Z, [rows, latent_dim].
        """
        check_is_fitted(self)
        return np.asarray(apply(self.funnel_, validate_data(self, X, dtype=np.float32, reset=False)))
