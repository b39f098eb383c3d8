# TEMPORARY
from dvpf.audit.results import summary_rows as summary_rows
