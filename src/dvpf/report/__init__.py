"""Plots, the HTML page and cards, from an audit's numbers."""
