from dvpf_gallery.files import *  # noqa: F403  # TEMPORARY
