"""odd_fs.py BACKING MOUNT KIND: a file system that passes calls on to BACKING, but for one oddity.

  folding     it ignores case, as an SMB share does
  fsync       while BACKING.failing exists, a flush drops what was written and fails once. Reads go on
  close       showing the dropped bytes, as a server's cache does. fsync or close reports the error.
"""
import errno
import os
import sys

import fusepy

BACKING, MOUNT, KIND = sys.argv[1:]
# By inode: the writes that reads show, and those of them that are still to be flushed.
cached, dirty = {}, {}


def real(path):
    at = BACKING
    for name in filter(None, path.split("/")):
        alike = [it for it in os.listdir(at) if it.lower() == name.lower()] if KIND == "folding" else []
        at = os.path.join(at, alike[0] if alike else name)
    return at


class Odd(fusepy.Operations):
    use_ns = True

    def getattr(self, path, fh=None):
        it = os.lstat(real(path))
        keys = "ino mode nlink uid gid size atime mtime ctime".split()
        return {f"st_{key}": getattr(it, f"st_{key}" + "_ns" * ("time" in key)) for key in keys}

    def rename(self, old, new):
        os.rename(real(old), real(new))

    def link(self, new, old):
        os.link(real(old), real(new))

    def readdir(self, path, fh):
        return [".", ".."] + os.listdir(real(path))

    def create(self, path, mode):
        fh = os.open(real(path), os.O_RDWR | os.O_CREAT, mode)
        cached.pop(os.fstat(fh).st_ino, None)
        return fh

    def read(self, path, size, offset, fh):
        whole = bytearray(os.pread(fh, os.fstat(fh).st_size, 0))
        for at, data in cached.get(os.fstat(fh).st_ino, []):
            whole[at : at + len(data)] = data
        return bytes(whole[offset : offset + size])

    def write(self, path, data, offset, fh):
        stat = os.fstat(fh)
        os.ftruncate(fh, max(stat.st_size, offset + len(data)))
        for writes in cached, dirty:
            writes.setdefault(stat.st_ino, []).append((offset, data))
        return len(data)

    def write_out(self, fh):
        writes = dirty.pop(os.fstat(fh).st_ino, [])
        if writes and os.path.exists(BACKING + ".failing"):
            open(BACKING + ".failed", "w").close()
            raise OSError(errno.EIO, "dropped")
        stat = os.fstat(fh)
        for at, data in writes:
            os.pwrite(fh, data, at)
        os.utime(fh, ns=(stat.st_atime_ns, stat.st_mtime_ns))

    def fsync(self, path, datasync, fh):
        if KIND != "close":
            self.write_out(fh)

    def flush(self, path, fh):
        self.write_out(fh)

    def release(self, path, fh):
        os.close(fh)

    def truncate(self, path, size, fh=None):
        os.truncate(real(path), size)

    def utimens(self, path, times):
        os.utime(real(path), ns=times)

    def statfs(self, path):
        return dict(f_bsize=4096, f_frsize=4096, f_blocks=1 << 20, f_bfree=1 << 20, f_bavail=1 << 20, f_namemax=255)


for call in "open mkdir rmdir unlink chmod chown".split():
    setattr(Odd, call, lambda self, path, *rest, call=call: getattr(os, call)(real(path), *rest))
fusepy.FUSE(Odd(), MOUNT, foreground=True, nothreads=True, use_ino=True, entry_timeout=0, attr_timeout=0)
