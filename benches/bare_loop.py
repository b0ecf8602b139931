"""The floor for a Gluster secondary: the fewest calls that make new files with their GFIDs, durably.

Everything is read beforehand, and nothing is looked for, decided, stored or sent through ssh.
"""
import os
import stat
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

THREADS = 16


class Inode(NamedTuple):
    copy: Path
    gfid: bytes
    status: os.stat_result
    content: bytes


def make(inode: Inode) -> None:
    mode = inode.status.st_mode
    request = struct.pack("!II37sI", inode.status.st_uid, inode.status.st_gid, inode.gfid, mode)
    rest = struct.pack("!II", mode, 0) if stat.S_ISDIR(mode) else struct.pack("!III", mode, 0, 0)
    os.setxattr(inode.copy.parent, "glusterfs.gfid.newfile", request + os.fsencode(inode.copy.name) + b"\0" + rest)


def fill(inode: Inode) -> None:
    make(inode)
    file = os.open(inode.copy, os.O_WRONLY)
    os.write(file, inode.content)
    os.utime(file, ns=(inode.status.st_mtime_ns,) * 2)
    os.fsync(file)
    os.close(file)


def seconds(top: Path, to: Path) -> float:
    """`top` holds only files and directories, and `to` lies on a mount with `aux-gfid-mount`."""
    inodes = [Inode(to / path.relative_to(top), os.getxattr(path, "glusterfs.gfid.string"), path.stat(),
                    path.read_bytes() if path.is_file() else b"") for path in [top, *sorted(top.rglob("*"))]]
    folders = [inode for inode in inodes if stat.S_ISDIR(inode.status.st_mode)]
    files = [inode for inode in inodes if stat.S_ISREG(inode.status.st_mode)]
    # So that the threads are in different directories.
    order = sorted(range(len(files)), key=lambda at: (at // (128 * THREADS), at % 128))
    os.sync()
    began = time.perf_counter()
    with ThreadPoolExecutor(THREADS) as pool:
        for depth in sorted({len(folder.copy.parts) for folder in folders}):
            list(pool.map(make, [folder for folder in folders if len(folder.copy.parts) == depth]))
        list(pool.map(fill, [files[at] for at in order]))
        list(pool.map(lambda folder: os.utime(folder.copy, ns=(folder.status.st_mtime_ns,) * 2), folders))
    return time.perf_counter() - began
