"""The floor for a Gluster secondary: the fewest calls that make a tree with its GFIDs, durably.

Everything is read beforehand, and nothing is looked for, decided, stored or sent through ssh.
"""
import os
import stat
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

THREADS = 16


@dataclass
class Inode:
    gfid: bytes
    status: os.stat_result
    body: bytes
    xattrs: dict[str, bytes]
    paths: list[Path] = field(default_factory=list)


def read(top: Path, to: Path) -> list[Inode]:
    inodes: dict[int, Inode] = {}
    for path in [top, *sorted(top.rglob("*"))]:
        status = path.lstat()
        if status.st_ino not in inodes:
            is_link = stat.S_ISLNK(status.st_mode)
            body = os.readlink(bytes(path)) if is_link else path.read_bytes() if path.is_file() else b""
            names = [] if is_link else [name for name in os.listxattr(path) if name.startswith("user.")]
            gfid = os.getxattr(path, "glusterfs.gfid.string", follow_symlinks=False).rstrip(b"\0")
            inodes[status.st_ino] = Inode(gfid, status, body, {name: os.getxattr(path, name) for name in names})
        inodes[status.st_ino].paths.append(to / path.relative_to(top))
    return list(inodes.values())


def make(inode: Inode) -> None:
    path, mode = inode.paths[0], inode.status.st_mode
    rest = (inode.body + b"\0" if stat.S_ISLNK(mode) else
            struct.pack("!II", mode, 0) if stat.S_ISDIR(mode) else struct.pack("!III", mode, 0, 0))
    request = struct.pack("!II37sI", inode.status.st_uid, inode.status.st_gid, inode.gfid, mode)
    os.setxattr(path.parent, "glusterfs.gfid.newfile", request + os.fsencode(path.name) + b"\0" + rest)


def finish(inode: Inode, target: Path | int) -> None:
    for name, value in inode.xattrs.items():
        os.setxattr(target, name, value)
    os.utime(target, ns=(inode.status.st_mtime_ns,) * 2, follow_symlinks=isinstance(target, int))


def copy(inode: Inode) -> None:
    make(inode)
    if stat.S_ISREG(inode.status.st_mode):
        file = os.open(inode.paths[0], os.O_WRONLY)
        os.write(file, inode.body)
        finish(inode, file)
        os.fsync(file)
        os.close(file)
    else:
        finish(inode, inode.paths[0])
    for other in inode.paths[1:]:
        os.link(inode.paths[0], other, follow_symlinks=False)


def seconds(top: Path, to: Path) -> float:
    """`to` lies on a mount with `aux-gfid-mount`."""
    inodes = read(top, to)
    folders = [inode for inode in inodes if stat.S_ISDIR(inode.status.st_mode)]
    files = [inode for inode in inodes if not stat.S_ISDIR(inode.status.st_mode)]
    # So that the threads are in different directories.
    order = sorted(range(len(files)), key=lambda at: (at // (128 * THREADS), at % 128))
    os.sync()
    began = time.perf_counter()
    with ThreadPoolExecutor(THREADS) as pool:
        for depth in sorted({len(folder.paths[0].parts) for folder in folders}):
            list(pool.map(make, [folder for folder in folders if len(folder.paths[0].parts) == depth]))
        list(pool.map(copy, [files[at] for at in order]))
        list(pool.map(lambda folder: finish(folder, folder.paths[0]), folders))
    return time.perf_counter() - began
