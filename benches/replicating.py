"""Replicated volumes, Gluster secondaries and ssh."""
import os
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import bare_loop
from measure import BRICKLOG, Word, require, row, seconds
from measure import run as call

UNITS = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1.0}


class Layout(NamedTuple):
    """How a primary and its secondaries are made, and the aim beside a bare loop."""
    primary: Callable[[str], None]
    secondary: Callable[[str], None]
    bare_target: str


def volume(name: str, *options: Word, changelog: str = "on", rollover: int = 15) -> None:
    call("env", f"ROLLOVER={rollover}", f"CHANGELOG={changelog}", "gluster-lab", "volume", name, *options)


@contextmanager
def new_mount(lab: Path, name: str) -> Iterator[Path]:
    """The mount that wrote has the files in its cache, and can go on showing an older mtime for a directory."""
    (mount := lab / "mnt/new").mkdir(exist_ok=True)
    call("mount", "-t", "glusterfs", "-o", "acl", f"lab:/{name}", mount)
    try:
        yield mount
    finally:
        call("umount", mount)


def once(lab: Path, name: str, to: Word, state: str) -> list[Word]:
    return [BRICKLOG, "sync", "--once", "--volume", name, "--to", to, "--state", lab / f"{state}-state",
            "--remote-command", BRICKLOG]


def our_span(sync: list[Word]) -> float:
    """From the first round's start to the last commit's end, by the debug log."""
    log = call("env", "BRICKLOG_LOG=debug", *sync).stderr.decode()
    pattern = r"^(\S+) +DEBUG (?:round|commit)\{[^}]*\}: close time.busy=([\d.]+)(\S+)"
    spans = [(datetime.fromisoformat(end).timestamp(), float(took) * UNITS[unit])
             for end, took, unit in re.findall(pattern, log, re.MULTILINE)]
    return max(end for end, _ in spans) - min(end - took for end, took in spans)


def gsyncd_span(log: str) -> float:
    """From the first batch's start to the last one's end. The log does not pad its microseconds."""
    pattern = r"^\[([^\].]+)\.(\d+)\].*Batch Completed.*?duration=([\d.]+)"
    spans = [(datetime.fromisoformat(day).timestamp() + int(micros) / 1e6, float(took))
             for day, micros, took in re.findall(pattern, log, re.MULTILINE)]
    return max(end for end, _ in spans) - min(end - took for end, took in spans)


def gsyncd_mark(brick: Path) -> int:
    marks = (int.from_bytes(os.getxattr(brick, key)[:4]) for key in os.listxattr(brick) if key.endswith(".stime"))
    return max(marks, default=0)


def beside_gsyncd(lab: Path, name: str, count: int, target: int, layout: Layout) -> None:
    """Both catch up on the same backlog, one after the other, each into a volume of its own."""
    stock, own, mount, hosts = f"{name}-stock", f"{name}-own", lab / "mnt" / name, [lab, *lab.glob("peer?")]
    layout.primary(name)
    layout.secondary(stock)
    layout.secondary(own)
    call("gluster-lab", "georep", name, stock)

    def catch_up(past: float) -> None:
        georep: list[Word] = ["gluster", "--mode=script", "volume", "geo-replication", name, f"lab::{stock}"]
        call(*georep, "start")
        sets, deadline = [it.name for it in lab.glob(f"bricks/{name}-[0-9]")], time.time() + 400
        # Only one brick of each set is active.
        while min(max(gsyncd_mark(host / "bricks" / it) for host in hosts) for it in sets) < past:
            require(time.time() < deadline, "gsyncd has not caught up")
            time.sleep(0.5)
        call(*georep, "stop", "force")

    catch_up(1)
    sync = once(lab, name, f"gluster+ssh://lab/{own}", name)
    call(*sync)
    call("workload", mount / "w", name, count)
    ended = time.time()
    # gsyncd's mark passes only a changelog that has a record.
    time.sleep(4)
    (mount / "w").chmod(0o755)
    time.sleep(4)
    logs = [host / f"log/geo-replication/{name}_lab_{stock}/gsyncd.log" for host in hosts]
    for log in logs:
        log.write_text("")
    os.sync()
    catch_up(ended)
    theirs = gsyncd_span("\n".join(log.read_text(errors="replace") for log in logs))
    os.sync()
    ours = our_span(sync)
    with new_mount(lab, name) as fresh:
        call("tree-diff", "--gfids", fresh, lab / "mnt" / own)
    row(f"`{name} {count}`", f"{ours:.2f} s", f"gsyncd {theirs:.1f} s", f"{theirs / ours:.1f}x as fast",
        f"at least {target}x")
    if name != "create":
        return
    bare = lab / f"mnt/{name}-bare"
    layout.secondary(bare.name)
    call("umount", bare)
    call("mount", "-t", "glusterfs", "-o", "aux-gfid-mount", f"lab:/{bare.name}", bare)
    floor = bare_loop.seconds(mount / "w", bare / "w")
    call("tree-diff", "--gfids", mount / "w", bare / "w")
    row("the same", f"{ours:.2f} s", f"a bare loop {floor:.2f} s", f"{ours / floor:.2f}x the time",
        layout.bare_target)


def gsyncd(lab: Path) -> None:
    def one_brick(name: str) -> None:
        volume(name, 1, changelog="off", rollover=2)

    for name, count, target in ("create", 10000, 3), ("fops", 500, 3), ("churn", 2500, 15):
        beside_gsyncd(lab, name, count, target, Layout(one_brick, one_brick, "or at most 1.25x"))


def latency(lab: Path) -> None:
    volume("far", 1)
    call("gluster-lab", "sshd")
    times: dict[int, list[float]] = {0: [], 50: []}

    def sync(delay: int, attempt: int) -> list[Word]:
        proxy = f"ProxyCommand=delayed-link {delay} %h %p"
        return [*once(lab, "far", f"ssh://lab{lab}/far-{delay}-{attempt}", f"far-{delay}-{attempt}"),
                "--ssh-option", proxy]

    runs = [(delay, attempt) for attempt in range(3) for delay in times]
    for run in runs:
        call(*sync(*run))
    call("workload", lab / "mnt/far/w", "create", 10000)
    time.sleep(16)
    for delay, attempt in runs:
        subprocess.run(["sync"], check=True)
        times[delay].append(seconds(*sync(delay, attempt)))
    call("tree-diff", lab / "mnt/far", lab / "far-50-2")
    call("tree-diff", lab / "far-0-2", lab / "far-50-2")
    near, far = (statistics.median(times[delay]) for delay in times)
    row("`create 10000` into a directory, 50 ms away", f"{far:.2f} s", f"with no delay {near:.2f} s",
        f"{far / near:.2f}x the time", "at most 2x")
