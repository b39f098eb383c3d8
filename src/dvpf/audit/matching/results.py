# TEMPORARY
# ruff: noqa: F401
from dvpf.audit.measurements import VerificationRates as Verification
