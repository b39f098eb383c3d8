"""The size limits that the gallery shares with `dvpf`."""

MAX_WIDTH = 16_384
# Of whatever is read whole: text, .npz and MATLAB files, and the columns beside vectors that stream.
MAX_UNPACKED_BYTES = 4 * 2**30
MAX_TOP_K = 1000  # for each probe, unless the whole result stays within MAX_HITS
MAX_HITS = 1_000_000


def too_many_hits(probes: int, top_k: int) -> str | None:
    """Why a search that lists `top_k` for each probe is refused, if it is."""
    most = max(MAX_TOP_K, MAX_HITS // max(probes, 1))
    if top_k <= most:
        return None
    return (
        f"--top-k (top_k in Python) would list {top_k:,} for each of {probes:,} probes, and the limit for so many is "
        f"{most:,}. Lower it, or search for fewer probes at a time."
    )
