# TEMPORARY
from dvpf.report.figures import contact_sheet as contact_sheet
