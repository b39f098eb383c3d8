# TEMPORARY
from dvpf.audit.metrics import load_metric as load_metric
