"""Attackers that also hold the raw rows behind their releases."""
