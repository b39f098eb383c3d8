from .backbone import *  # noqa: F403  # TEMPORARY
