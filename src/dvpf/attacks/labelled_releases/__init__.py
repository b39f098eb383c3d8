"""Attackers that hold releases with their labels."""
