"""Attackers, grouped by what they hold, with one suite that runs them and one rule that judges a limit."""
