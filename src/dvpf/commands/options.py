from dvpf.errors import *  # noqa: F403  # TEMPORARY
