"""Attackers, information estimates and verification, as typed results with a verdict. `dvpf.report` draws them."""
