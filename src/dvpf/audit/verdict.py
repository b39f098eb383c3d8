# TEMPORARY
# ruff: noqa: F401, RUF100
from dvpf.audit.results import summary_rows as summary_rows
