# TEMPORARY
# ruff: noqa: F401, RUF100
from dvpf.audit.gate import read_policy as read_policy
