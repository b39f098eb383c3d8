# TEMPORARY
from dvpf.audit.measurements import Verification as Verification
