"""How a gallery tells its user that something is wrong."""

import warnings


class GalleryError(ValueError):
    """A problem the user can mend. The message names its place and the remedy."""


class NotEnrolledError(GalleryError, LookupError):
    """The gallery holds nobody of that identity."""


class StoreError(GalleryError):
    """The file or the server failed. The same call may succeed later."""


class GalleryWarning(UserWarning):
    """Something that may make a result mean less than it seems to."""


def warn(message: str) -> None:
    warnings.warn(message, GalleryWarning, stacklevel=2)
