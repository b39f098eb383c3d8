# TEMPORARY
# ruff: noqa: F401, RUF100
from dvpf.attacks.membership_inference import LEAST_ROWS as LEAST_ROWS
from dvpf.attacks.membership_inference import Membership as Membership
from dvpf.attacks.membership_inference import infer_membership as infer_membership
