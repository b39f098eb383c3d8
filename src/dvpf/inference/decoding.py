from dvpf.inference.releasing import *  # noqa: F403  # TEMPORARY
