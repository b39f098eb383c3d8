# TEMPORARY
# ruff: noqa: F401
from dvpf.audit.metrics import load_metric as load_metric
