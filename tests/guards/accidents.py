"""A full disk and Ctrl-C, in place of the calls that write files."""

import errno
import os
from pathlib import Path

FULL_DISK = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def fill_the_disk(*arguments):
    raise FULL_DISK


def copy_cut_short(accident):
    """Stands in for `shutil.copyfile`."""

    def copy(source, destination):
        Path(destination).write_bytes(Path(source).read_bytes()[:1])
        raise accident

    return copy
