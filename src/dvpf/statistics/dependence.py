from dvpf.statistics.similarity import *  # noqa: F403  # TEMPORARY
