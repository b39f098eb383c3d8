"""Moments, scores and intervals, which fitting and the audit share."""
