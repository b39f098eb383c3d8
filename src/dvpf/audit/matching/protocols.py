# TEMPORARY
from dvpf.audit.verification import pool_templates as pool_templates
