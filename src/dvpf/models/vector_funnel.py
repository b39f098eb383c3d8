from .funnel import *  # noqa: F403  # TEMPORARY
