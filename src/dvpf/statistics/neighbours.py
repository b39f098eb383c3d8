from dvpf.statistics.comparison import *  # noqa: F403  # TEMPORARY
