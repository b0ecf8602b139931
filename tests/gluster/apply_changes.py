#!/usr/bin/env python3
"""Carry out a list of changes, in order, as a backup tool would.

  apply_changes.py SOURCE COPY < LIST
"""
import os
import shutil
import stat
import sys
from urllib.parse import unquote_to_bytes


def copy(source: bytes, target: bytes) -> None:
    status = os.lstat(source)
    if stat.S_ISDIR(status.st_mode):
        os.makedirs(target, exist_ok=True)
    else:
        if os.path.lexists(target):
            os.unlink(target)
        shutil.copyfile(source, target, follow_symlinks=False)
    os.lchown(target, status.st_uid, status.st_gid)
    if not stat.S_ISLNK(status.st_mode):
        os.chmod(target, stat.S_IMODE(status.st_mode))


def main() -> None:
    source, top = map(os.fsencode, sys.argv[1:])
    for line in sys.stdin.buffer:
        tag, *paths = map(unquote_to_bytes, line.removesuffix(b"\n").split(b" "))
        target, *new = (os.path.join(top, path) for path in paths)
        if tag == b"RENAME":
            os.rename(target, *new)
        elif tag == b"DELETE":
            if os.path.lexists(target):
                (os.rmdir if stat.S_ISDIR(os.lstat(target).st_mode) else os.unlink)(target)
        elif tag == b"NEW" or os.path.lexists(target):
            copy(os.path.join(source, paths[0]), target)
        else:
            sys.exit(f"{line!r}: the copy does not have it")


if __name__ == "__main__":
    main()
