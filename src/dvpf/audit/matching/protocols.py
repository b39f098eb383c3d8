# TEMPORARY
# ruff: noqa: F401, RUF100
from dvpf.audit.verification import pool_templates as pool_templates
