from dvpf_gallery.thresholds import *  # noqa: F403  # TEMPORARY
