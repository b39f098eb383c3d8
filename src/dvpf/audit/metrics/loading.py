# TEMPORARY
# ruff: noqa: F401, RUF100
from dvpf.audit.metrics import load_metric as load_metric
