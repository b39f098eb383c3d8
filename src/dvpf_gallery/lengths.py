from dvpf_gallery.funnel import *  # noqa: F403  # TEMPORARY
