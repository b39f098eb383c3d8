# TEMPORARY
# ruff: noqa: F401, RUF100
from dvpf.report.figures import contact_sheet as contact_sheet
