"""An audit of a few sections, for a test that reads only those."""

from unittest import mock

from dvpf.audit.vectors import Scope


def auditing_only(*sections, attackers=("linear", "quadratic")):
    """Inside this, a quick audit runs the named sections, and the headline with these attackers."""
    return mock.patch("dvpf.commands.audit.QUICK", Scope(frozenset({"leakage", *sections}), attackers))
