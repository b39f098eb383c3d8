"""Detection, alignment, checkpoint conversion and embedding."""
