# TEMPORARY
# ruff: noqa: F401
from dvpf.audit.gate import read_policy as read_policy
