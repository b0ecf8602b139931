"""The mirror worker."""
import copy
import os
import random
import shutil
import statistics
import subprocess
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from measure import BRICKLOG, Word, require, row, seconds
from measure import run as call

ROOT = uuid.UUID(int=1)


class Pair:
    """A one-brick volume with the default rollover, and its mirror."""

    def __init__(self, lab: Path, name: str) -> None:
        call("env", "ROLLOVER=15", "gluster-lab", "volume", name, 1)
        self.brick, self.mount = lab / f"bricks/{name}-1", lab / "mnt" / name
        self.mirror, self.state = lab / f"{name}-mirror", lab / f"{name}-state"
        self.sync: list[Word] = [BRICKLOG, "sync", "--brick", self.brick, "--to", self.mirror, "--state", self.state]

    def beside(self, binary: Path, name: str) -> "Pair":
        """Another mirror of the same volume, kept by another bricklog."""
        other = copy.copy(self)
        other.mirror, other.state = self.mirror.with_suffix(f".{name}"), self.state.with_suffix(f".{name}")
        other.sync = [binary, "sync", "--brick", self.brick, "--to", other.mirror, "--state", other.state]
        return other

    def once(self) -> float:
        os.sync()
        return seconds(*self.sync, "--once")

    def require_equal(self, folder: str) -> None:
        # The mount's own cache may lag by a second.
        time.sleep(1.1)
        call("tree-diff", self.mount / folder, self.mirror / folder)

    @contextmanager
    def worker(self) -> Iterator[int]:
        with subprocess.Popen([str(word) for word in self.sync], stderr=subprocess.DEVNULL) as worker:
            try:
                yield worker.pid
            finally:
                worker.terminate()

    def plant(self, first: int, end: int) -> None:
        """Lays out empty files on the brick as GlusterFS does. Through the mount a million take hours."""
        def adopt(path: Path, parent: uuid.UUID) -> uuid.UUID:
            gfid = uuid.uuid4()
            os.setxattr(path, "trusted.gfid", gfid.bytes)
            handle = f"{self.brick}/.glusterfs/{gfid.hex[:2]}/{gfid.hex[2:4]}/{gfid}"
            os.makedirs(os.path.dirname(handle), exist_ok=True)
            if path.is_dir():
                os.symlink(f"../../{parent.hex[:2]}/{parent.hex[2:4]}/{parent}/{path.name}", handle)
            else:
                os.setxattr(path, "trusted.gfid2path.0000000000000000", f"{parent}/{path.name}".encode())
                os.link(path, handle)
            return gfid

        for number in range(first // 500, end // 500):
            folder = self.brick / f"p{number}"
            folder.mkdir()
            parent = adopt(folder, ROOT)
            for index in range(500):
                (folder / f"f{index}").touch()
                adopt(folder / f"f{index}", parent)

    def first_sync(self) -> None:
        shutil.rmtree(self.state, ignore_errors=True)
        call(*self.sync, "--once", "--adopt")


def catch_up(lab: Path) -> None:
    pair, ours, floors = Pair(lab, "create"), [], []
    pair.once()
    for folder in "abc":
        call("workload", pair.mount / folder, "create", 10000)
        # So that neither side pays for flushing the brick, and no record is read twice.
        time.sleep(16)
        ours.append(pair.once())
        os.sync()
        plain = lab / f"copy-{folder}"
        floors.append(seconds("cp", "-a", pair.brick / folder, plain) + seconds("sync", "-f", plain))
        pair.require_equal(folder)
    taken, floor = statistics.median(ours), statistics.median(floors)
    row("catching up on `workload create 10000`", f"{taken:.2f} s", f"`cp -a`, `sync -f` {floor:.2f} s",
        f"{taken / floor:.2f}x the time", "at most 1.25x")


def hundred_changes(pair: Pair, files: int, rng: random.Random) -> float:
    times = []
    for _ in range(3):
        paths = [f"p{number // 500}/f{number % 500}" for number in rng.sample(range(files), 100)]
        for path in paths:
            (pair.mount / path).write_bytes(rng.randbytes(4096))
        times.append(pair.once())
        require(all((pair.mount / it).read_bytes() == (pair.mirror / it).read_bytes() for it in paths), "changes")
        time.sleep(31)
        pair.once()
    return statistics.median(times)


def large_trees(lab: Path) -> None:
    pair, rng = Pair(lab, "large"), random.Random(1)
    pair.plant(0, 20_000)
    pair.first_sync()
    small = hundred_changes(pair, 20_000, rng)
    pair.plant(20_000, 200_000)
    pair.first_sync()
    large = hundred_changes(pair, 200_000, rng)
    # Against a copy that is already equal: the least that rsync can take.
    rsync = seconds("rsync", "-aHAX", "--delete", "--exclude=/.bricklog", f"{pair.mount}/", pair.mirror)
    row("100 changes among 200,000 files", f"{large:.3f} s", f"`rsync -aHAX --delete` {rsync:.0f} s",
        f"{rsync / large:.0f}x as fast", "at least 20x")
    row("the same", f"{large:.3f} s", f"among 20,000 {small:.3f} s", f"{large / small:.2f}x the time", "at most 2x")


def cpu_seconds(pid: int) -> float:
    return sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def latency_and_idling(pair: Pair) -> tuple[float, float]:
    """Returns the 99th percentile of the lag in seconds, and the share of a core that idling takes."""
    content = os.urandom(4096)
    written: dict[str, float] = {}
    lags: list[float] = []

    def write() -> None:
        began = time.perf_counter()
        for number in range(3500):
            time.sleep(max(0, began + number / 100 - time.perf_counter()))
            (pair.mount / f"f{number}").write_bytes(content)
            written[f"f{number}"] = time.perf_counter()

    pair.once()
    os.sync()
    with pair.worker() as pid:
        writer = threading.Thread(target=write)
        writer.start()
        while writer.is_alive() or written:
            for name in list(written):
                if (pair.mirror / name).exists() and (pair.mirror / name).read_bytes() == content:
                    lags.append(time.perf_counter() - written.pop(name))
            time.sleep(0.01)
        call(BRICKLOG, "checkpoint", "--state", pair.state, "--wait", 60)
        pair.require_equal(".")
        time.sleep(16)
        before = cpu_seconds(pid)
        time.sleep(30)
        idle = (cpu_seconds(pid) - before) / 30
    return statistics.quantiles(lags, n=100)[-1], idle


def run(lab: Path) -> None:
    catch_up(lab)
    lag, idle = latency_and_idling(Pair(lab, "live"))
    row("a new file is whole in the mirror, p99", f"{lag:.2f} s", "", "", "under 1 s")
    row("idle", f"{idle:.2%} of a core", "", "", "under 1%")
    large_trees(lab)
