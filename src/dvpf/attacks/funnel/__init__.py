"""Attackers that also hold the funnel."""
