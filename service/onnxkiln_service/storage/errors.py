"""How the database and the store of blobs fail."""

from __future__ import annotations

import errno
import os


class Unavailable(Exception):
    """The database or the store cannot be used just now. The same call may work later."""


class BlobLost(Exception):
    """A blob was removed before it could be handed to a task."""


class BlobDamaged(Exception):
    """Something outside the service has deleted or changed a blob."""


def no_space() -> OSError:
    return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def is_transient(error: BaseException) -> bool:
    """Whether it is trouble around the service, which waiting may cure."""
    shortages = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.EAGAIN)
    if isinstance(error, OSError):
        return error.errno in shortages
    return isinstance(error, Unavailable | BlobLost)


def first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0] or type(error).__name__
