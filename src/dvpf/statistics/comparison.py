from dvpf.statistics.matching import *  # noqa: F403  # TEMPORARY
