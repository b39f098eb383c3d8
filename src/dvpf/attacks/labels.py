# TEMPORARY
# ruff: noqa: F401, RUF100
from dvpf.attacks.limits import combinations_of as combinations_of
from dvpf.attacks.limits import joint_labels as joint_labels
