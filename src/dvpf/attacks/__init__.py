"""Attackers, grouped by what they hold, with one campaign that runs them and one rule that judges a limit."""
