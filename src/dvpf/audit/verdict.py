# TEMPORARY
# ruff: noqa: F401
from dvpf.audit.results import summary_rows as summary_rows
