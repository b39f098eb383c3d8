"""Moments, whitening and neighbours, which fitting and the audit share."""
