"""Large trees, large busy files, and files with very many names."""
import http.client
import os
import random
import signal
import statistics
import time
from pathlib import Path

from measure import BRICKLOG, peak_mib, require, row, seconds
from measure import run as call
from syncing import Pair

MIB = 1 << 20
ROLLOVER = 15


def names_in(top: Path) -> int:
    return int(call("sh", "-c", 'find "$1" -mindepth 1 -name .bricklog -prune -o -printf . | wc -c', "-", top).stdout)


def first_sync_and_restart(lab: Path) -> None:
    pair, files = Pair(lab, "tree"), 200_000
    pair.plant(0, files)
    folders, ours, floors = sorted(pair.brick.glob("p*")), [], []
    for number in range(3):
        mirror = pair.beside(BRICKLOG, str(number))
        ours.append(mirror.once() - mirror.once())
        require(names_in(mirror.mirror) == files + len(folders), "the first sync")
        (plain := lab / f"plain-{number}").mkdir()
        os.sync()
        floors.append(seconds("cp", "-a", *folders, plain) + seconds("sync", "-f", plain))
    taken, floor = statistics.median(ours), statistics.median(floors)
    row(f"first sync of {files:,} names", f"{taken:.1f} s", f"`cp -a`, `sync -f` {floor:.1f} s",
        f"{taken / floor:.2f}x the time", "at most 1x")

    ours, floors = [], []
    for number in range(3):
        since, paths = time.time(), [f"p{folder}/f{number}" for folder in range(10)]
        os.kill(int(next(Path("/run/gluster/vols/tree").glob("*.pid")).read_text()), signal.SIGKILL)
        # As writes that the brick had made and not yet logged.
        for path in paths:
            (pair.brick / path).write_text(path)
        time.sleep(2)
        call("gluster", "volume", "start", "tree", "force")
        time.sleep(ROLLOVER + 2)
        ours.append(mirror.once() - mirror.once())
        call(BRICKLOG, "checkpoint", "--state", mirror.state, "--at", int(since) + 3)
        require(all((mirror.mirror / path).read_text() == path for path in paths), "the gap")
        floors.append(seconds("find", *folders, "-newerct", f"@{since}"))
    taken, floor = statistics.median(ours), statistics.median(floors)
    row("a brick's restart among them", f"{taken:.2f} s", f"`find -newerct` {floor:.2f} s",
        f"{taken / floor:.2f}x the time", "at most 4x")


def bytes_read() -> int:
    connection = http.client.HTTPConnection("127.0.0.1:9283")
    connection.request("GET", "/metrics")
    lines = connection.getresponse().read().decode().splitlines()
    return int(float(next(line for line in lines if line.startswith("bricklog_bytes_total")).split()[1]))


def bytes_written(pid: int) -> int:
    return int(Path(f"/proc/{pid}/io").read_text().split("wchar:")[1].split()[0])


def with_large_file(pair: Pair, path: Path, mib: int) -> None:
    with path.open("wb") as file:
        for _ in range(mib):
            file.write(os.urandom(MIB))
    pair.sync = [BRICKLOG, "sync", "--volume", pair.mount.name, "--to", pair.mirror, "--state", pair.state]
    time.sleep(2 * ROLLOVER + 2)
    pair.once()
    pair.sync += ["--metrics", 9283]


def checkpoint(pair: Pair) -> None:
    call(BRICKLOG, "checkpoint", "--state", pair.state, "--wait", 120)


def growing_file(lab: Path) -> None:
    pair, size = Pair(lab, "log"), 1024 * MIB
    with_large_file(pair, pair.mount / "log", size // MIB)
    with pair.worker() as pid:
        checkpoint(pair)
        read, written, began = bytes_read(), bytes_written(pid), time.time()
        for number in range(600):
            time.sleep(max(0, began + number / 10 - time.time()))
            with (pair.mount / "log").open("a") as file:
                file.write(f"line {number}\n")
        checkpoint(pair)
        read, written = bytes_read() - read, bytes_written(pid) - written
        rollovers = (time.time() - began) / ROLLOVER
    call("cmp", pair.brick / "log", pair.mirror / "log")
    row("a 1 GiB file, a line appended ten times a second for a minute", f"{written / MIB:.1f} MiB written", "its size",
        f"{written / size:.2%}", "at most 10%")
    row("the same, to its checkpoint", f"read {read / size:.1f} times", f"{rollovers:.1f} rollovers", "",
        "once a rollover")


def sharded_file(lab: Path) -> None:
    pair, rng, shard = Pair(lab, "image"), random.Random(1), 64 * MIB
    call("gluster", "volume", "set", "image", "features.shard", "on")
    call("umount", pair.mount)
    call("mount", "-t", "glusterfs", "lab:/image", pair.mount)
    with_large_file(pair, pair.mount / "image", 2048)
    with pair.worker():
        checkpoint(pair)
        read, began, touched = bytes_read(), time.time(), set()
        for _ in range(60):
            offset = rng.randrange(2048 * MIB // 4096) * 4096
            with (pair.mount / "image").open("r+b") as file:
                os.pwrite(file.fileno(), rng.randbytes(4096), offset)
            touched.add((offset // shard, (time.time() - began) // ROLLOVER))
            time.sleep(1)
        checkpoint(pair)
        read = bytes_read() - read
    call("cmp", pair.mount / "image", pair.mirror / "image")
    row("60 overwrites of 4 KiB in a sharded 2 GiB file, one a second", f"{read / shard:.0f} shards read",
        f"{len(touched)} touched, counted once a rollover", f"{read / shard / len(touched):.2f}x", "about 1x")


def hard_links(lab: Path) -> None:
    pair = Pair(lab, "links")
    call("gluster", "volume", "set", "links", "storage.max-hardlinks", 0, "storage.gfid2path", "off")
    pair.once()
    times: dict[str, list[float]] = {"making": [], "removing": []}
    for count in 5000, 20_000:
        (folder := pair.mount / str(count)).mkdir()
        (folder / "0").write_text("shared")
        for number in range(1, count):
            os.link(folder / "0", folder / str(number))
        time.sleep(2 * ROLLOVER + 2)
        times["making"].append(pair.once() - pair.once())
        require((pair.mirror / folder.name / "0").stat().st_nlink == count, "the links")
        for number in range(1, count):
            (folder / str(number)).unlink()
        time.sleep(2 * ROLLOVER + 2)
        times["removing"].append(pair.once() - pair.once())
        pair.require_equal(folder.name)
    for what, (few, many) in times.items():
        row(f"{what} 20,000 hard links to one file", f"{many:.2f} s", f"5,000 {few:.2f} s",
            f"{many / few:.1f}x the time", "about 4x")


def files(lab: Path) -> None:
    growing_file(lab)
    sharded_file(lab)


def scale(lab: Path) -> None:
    """It takes 10 M inodes."""
    pair, results, planted = Pair(lab, "scale"), [], 0
    for count in 500_000, 5_000_000:
        pair.plant(planted, count)
        mirror, planted = pair.beside(BRICKLOG, str(count)), count
        os.sync()
        began = time.perf_counter()
        peak = peak_mib(*mirror.sync, "--once")
        results.append((time.perf_counter() - began, peak))
        require(names_in(mirror.mirror) == count + count // 500, "the first sync")
    (few, _), (many, peak) = results
    row("first sync of 5 M names", f"{many:.0f} s, {peak:.0f} MiB", f"500,000 names {few:.1f} s",
        f"{many / few:.1f}x the time", "about 10x, under 512 MiB")
