# TEMPORARY
# ruff: noqa: F401, RUF100
from dvpf.audit.sections import FULL as FULL
from dvpf.audit.sections import QUICK as QUICK
