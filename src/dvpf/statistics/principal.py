from dvpf.statistics.moments import *  # noqa: F403  # TEMPORARY
