"""One host's view of a folder, with the weaknesses that nfs(5) allows: nfs_client.py EXPORT MOUNT_POINT FAULTS

- It remembers that a name was missing until its folder is opened again.
- A file that is removed on another host is stale for whoever has it open here.
- A file that is removed here while it is open stays under a hidden name, so its folder cannot be removed.
  libfuse does that by itself.

FAULTS is a folder. A file in it that is named after a fault holds the pattern of the paths that get that fault:

- close: what was written is lost, and only `close` says so.
- rename: it is done, but the reply is lost, and the repeated request fails.
- stale: the next one to open such a file finds it stale.
"""

import errno
import fnmatch
import os
import sys
from pathlib import Path

from fuse import FUSE, FuseOSError, Operations

STATUS = ("st_atime", "st_ctime", "st_gid", "st_ino", "st_mode", "st_mtime", "st_nlink", "st_size", "st_uid")


class Client(Operations):
    def __init__(self, export, faults):
        self.export, self.faults = export, faults
        self.missing, self.written, self.stale = set(), set(), set()

    def has_fault(self, name, path):
        try:
            return fnmatch.fnmatch(path, (self.faults / name).read_text())
        except FileNotFoundError:
            return False

    def made(self, path):
        self.missing = {name for name in self.missing if name != path and not name.startswith(path + "/")}
        return self.export + path

    def getattr(self, path, fh=None):
        if not fh and (path in self.missing or not os.path.lexists(self.export + path)):
            self.missing.add(path)
            raise FuseOSError(errno.ENOENT)
        status = os.fstat(fh) if fh else os.lstat(self.export + path)
        return {field: getattr(status, field) for field in STATUS}

    def opendir(self, path):
        self.missing = {name for name in self.missing if os.path.dirname(name) != path}
        return 0

    def readdir(self, path, fh):
        return [".", "..", *os.listdir(self.export + path)]

    def mkdir(self, path, mode):
        os.mkdir(self.made(path), mode)

    def rmdir(self, path):
        os.rmdir(self.export + path)

    def unlink(self, path):
        os.unlink(self.export + path)

    def rename(self, old, new):
        os.rename(self.export + old, self.made(new))
        if self.has_fault("rename", new) and ".fuse_hidden" not in new:
            raise FuseOSError(errno.ENOENT)

    def truncate(self, path, length, fh=None):
        os.truncate(self.export + path, length)

    def create(self, path, mode):
        return os.open(self.made(path), os.O_RDWR | os.O_CREAT, mode)

    def open(self, path, flags):
        descriptor = os.open(self.export + path, os.O_RDWR)
        if self.has_fault("stale", path):
            (self.faults / "stale").unlink()
            self.stale.add(descriptor)
        return descriptor

    def check(self, descriptor):
        if descriptor in self.stale or os.fstat(descriptor).st_nlink == 0:
            raise FuseOSError(errno.ESTALE)
        return descriptor

    def read(self, path, size, offset, fh):
        return os.pread(self.check(fh), size, offset)

    def write(self, path, data, offset, fh):
        self.written.add(fh)
        return os.pwrite(self.check(fh), data, offset)

    def flush(self, path, fh):
        if fh in self.written and self.has_fault("close", path):
            os.ftruncate(fh, 0)
            raise FuseOSError(errno.EDQUOT)

    def release(self, path, fh):
        self.written.discard(fh)
        self.stale.discard(fh)
        os.close(fh)


if __name__ == "__main__":
    export, mount_point, faults = sys.argv[1:]
    # The kernel is to remember nothing, so that every call comes here.
    uncached = {"attr_timeout": 0, "entry_timeout": 0, "negative_timeout": 0}
    FUSE(Client(export, Path(faults)), mount_point, foreground=True, nothreads=True, use_ino=True, **uncached)
