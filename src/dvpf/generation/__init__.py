"""Synthetic and re-rendered rows from a GenPF run."""
