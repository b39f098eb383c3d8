# TEMPORARY
# ruff: noqa: F401, RUF100
from dvpf.attacks.linkage import link as link
from dvpf.attacks.linkage import linkable_rows as linkable_rows
