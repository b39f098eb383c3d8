# TEMPORARY
# ruff: noqa: F401, RUF100
from dvpf.audit.measurements import VerificationRates as Verification
