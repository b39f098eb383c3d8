"""Attribute inference, inversion, linkage and membership inference on arrays, and the rule that judges a limit."""
