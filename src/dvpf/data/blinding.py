"""# TEMPORARY"""

from dvpf.data.screening import (  # noqa: F401
    agreed_blocks,
    as_blinded,
    check_blocks,
    refuse_as_input,
    refuse_unstated_blinding,
    stamped_blocks,
)
