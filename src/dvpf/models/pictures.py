from .image_funnel import *  # noqa: F403  # TEMPORARY
