from .base import *  # noqa: F403  # TEMPORARY
