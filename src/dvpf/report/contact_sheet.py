# TEMPORARY
# ruff: noqa: F401
from dvpf.report.figures import contact_sheet as contact_sheet
