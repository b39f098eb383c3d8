"""# TEMPORARY"""

from dvpf.data.importers.huggingface import hub_name  # noqa: F401
