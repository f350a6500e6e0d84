"""Words the operating system's common errors, which Python reports in English whatever the locale."""

import errno

from session_sync.i18n.messages import Text, reason_of, tr


def os_reason(error: OSError) -> Text:
    """Return why a system call failed. A rare error keeps the system's own words."""
    # Windows has more exact errors than `errno` can tell, and words them in the user's language itself.
    if getattr(error, "winerror", None) and error.strerror:
        return error.strerror
    reasons: dict[int | None, Text] = {
        errno.EACCES: tr("Permission denied"),
        errno.EPERM: tr("Operation not permitted"),
        errno.ENOENT: tr("No such file or directory"),
        errno.EEXIST: tr("File exists"),
        errno.ENOTDIR: tr("Not a directory"),
        errno.EISDIR: tr("Is a directory"),
        errno.ENOTEMPTY: tr("Directory not empty"),
        errno.EROFS: tr("Read-only file system"),
        errno.ENAMETOOLONG: tr("File name too long"),
        errno.EFBIG: tr("File too large"),
        errno.EMFILE: tr("Too many open files"),
        errno.ELOOP: tr("Too many levels of symbolic links"),
        errno.EIO: tr("Input/output error"),
        errno.ENOSPC: tr("No space left on device"),
        errno.ECONNREFUSED: tr("Connection refused"),
        errno.ECONNRESET: tr("Connection reset by peer"),
        errno.ETIMEDOUT: tr("Connection timed out"),
        errno.ENETUNREACH: tr("Network is unreachable"),
        errno.EHOSTUNREACH: tr("No route to host"),
    }
    return reasons.get(error.errno) or error.strerror or reason_of(error)
