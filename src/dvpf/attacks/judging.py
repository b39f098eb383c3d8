# TEMPORARY
# ruff: noqa: F401, RUF100
from dvpf.attacks.limits import undecided as undecided
from dvpf.attacks.limits import unmeasured as unmeasured
