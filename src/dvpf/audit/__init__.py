"""Attackers, information estimates and verification. Numbers only: `dvpf.report` draws them."""
