"""The mathematics of hiding: the fold and the projections, as functions of tensors and moments."""
