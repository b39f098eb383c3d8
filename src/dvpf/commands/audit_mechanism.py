# TEMPORARY
# ruff: noqa: F401, RUF100
from dvpf.commands.audit_inputs import _read_released as _read_released
