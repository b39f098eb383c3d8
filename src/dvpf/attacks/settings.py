# TEMPORARY
# ruff: noqa: F401, RUF100
from dvpf.attacks.cells import AUDIT_SETTINGS as AUDIT_SETTINGS
from dvpf.attacks.cells import AttackSettings as AttackSettings
