"""Replicated volumes, Gluster secondaries and ssh."""
import os
import re
import statistics
import subprocess
import time
from datetime import datetime
from pathlib import Path

import bare_loop
from measure import BRICKLOG, Word, require, row, seconds
from measure import run as call

UNITS = {"ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1.0}


def volume(name: str, *options: Word, changelog: str = "on", rollover: int = 15) -> None:
    call("env", f"ROLLOVER={rollover}", f"CHANGELOG={changelog}", "gluster-lab", "volume", name, *options)


def once(lab: Path, name: str, to: Word, state: str) -> list[Word]:
    return [BRICKLOG, "sync", "--once", "--volume", name, "--to", to, "--state", lab / f"{state}-state",
            "--remote-command", BRICKLOG]


def replica(lab: Path) -> None:
    volume("three", 3, "replica", 3)
    mount, mirror = lab / "mnt/three", lab / "three-mirror"
    sync, ours, theirs = once(lab, "three", mirror, "three"), [], []
    call(*sync)
    for folder in "abc":
        call("workload", mount / folder, "create", 10000)
        time.sleep(16)
        os.sync()
        ours.append(seconds(*sync))
        theirs.append(seconds("rsync", "-aHAX", f"{mount / folder}/", lab / f"rsync-{folder}"))
        call("tree-diff", lab / f"rsync-{folder}", mirror / folder)
    taken, rsync = statistics.median(ours), statistics.median(theirs)
    row("`create 10000` on replica 3", f"{taken:.2f} s", f"`rsync -aHAX` {rsync:.1f} s",
        f"{rsync / taken:.1f}x as fast", "at least 2x")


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


def beside_gsyncd(lab: Path, name: str, count: int, target: int) -> None:
    """Both catch up on the same backlog, one after the other, each into a volume of its own."""
    stock, own, mount = f"{name}-stock", f"{name}-own", lab / "mnt" / name
    for each in name, stock, own:
        volume(each, 1, changelog="off", rollover=2)
    call("gluster-lab", "georep", name, stock)

    def catch_up(past: float) -> None:
        georep: list[Word] = ["gluster", "--mode=script", "volume", "geo-replication", name, f"lab::{stock}"]
        call(*georep, "start")
        brick, deadline = lab / f"bricks/{name}-1", time.time() + 400
        while not any(int.from_bytes(os.getxattr(brick, key)[:4]) >= past
                      for key in os.listxattr(brick) if key.endswith(".stime")):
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
    log = lab / f"log/geo-replication/{name}_lab_{stock}/gsyncd.log"
    log.write_text("")
    os.sync()
    catch_up(ended)
    theirs = gsyncd_span(log.read_text(errors="replace"))
    os.sync()
    ours = our_span(sync)
    call("tree-diff", "--gfids", mount, lab / "mnt" / own)
    row(f"`{name} {count}`", f"{ours:.2f} s", f"gsyncd {theirs:.1f} s", f"{theirs / ours:.1f}x as fast",
        f"at least {target}x")
    if name != "create":
        return
    bare = lab / f"mnt/{name}-bare"
    volume(bare.name, 1, changelog="off")
    call("umount", bare)
    call("mount", "-t", "glusterfs", "-o", "aux-gfid-mount", f"lab:/{bare.name}", bare)
    floor = bare_loop.seconds(mount / "w", bare / "w")
    call("tree-diff", "--gfids", mount / "w", bare / "w")
    row("the same", f"{ours:.2f} s", f"a bare loop {floor:.2f} s", f"{ours / floor:.2f}x the time",
        "or at most 1.25x")


def gsyncd(lab: Path) -> None:
    for name, count, target in ("create", 10000, 3), ("fops", 500, 3), ("churn", 2500, 15):
        beside_gsyncd(lab, name, count, target)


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
