"""Attackers that link releases of one person."""
