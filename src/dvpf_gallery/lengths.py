from dvpf_gallery.embeddings import *  # noqa: F403  # TEMPORARY
