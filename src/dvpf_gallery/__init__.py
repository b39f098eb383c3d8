"""A gallery of enrolled people behind an exported funnel. It needs neither torch nor `dvpf`.

The names below are the public interface; the submodules may change between releases.
"""

from dvpf_gallery.enrolment import Enrolment, LeftOut
from dvpf_gallery.errors import GalleryError, GalleryWarning, NotEnrolledError, StoreError
from dvpf_gallery.fitted import Fitted
from dvpf_gallery.funnel import secure_noise
from dvpf_gallery.gallery import Gallery, Hit, Info, Verification
from dvpf_gallery.moving import Move

__version__ = "0.4.0"  # of both distributions

__all__ = [
    "Enrolment",
    "Fitted",
    "Gallery",
    "GalleryError",
    "GalleryWarning",
    "Hit",
    "Info",
    "LeftOut",
    "Move",
    "NotEnrolledError",
    "StoreError",
    "Verification",
    "secure_noise",
]
