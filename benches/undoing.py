"""What keeping every change costs."""
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from measure import BRICKLOG, require, row
from measure import run as call
from syncing import Pair

ROUNDS = 7
WORKLOADS = ("create", 10000), ("fops", 300)


def run(lab: Path) -> None:
    volume = Pair(lab, "undo")
    pairs = [[volume.beside(BRICKLOG, f"{name}{number}") for name in ("plain", "keeping")] for number in range(ROUNDS)]
    for plain, keeping in pairs:
        keeping.sync += ["--keep", "1d"]
        plain.once()
        keeping.once()

    def measure(what: str, target: str) -> None:
        time.sleep(16)
        # They take turns to go first, when the caches are colder.
        times = [{id(pair): pair.once() for pair in both[::1 if at % 2 else -1]} for at, both in enumerate(pairs)]
        plain, keeping = (statistics.median(taken[id(both[which])] for taken, both in zip(times, pairs, strict=True))
                          for which in (0, 1))
        row(what, f"`--keep` {keeping:.2f} s", f"without {plain:.2f} s", f"{keeping / plain:.2f}x the time", target)

    for name, count in WORKLOADS:
        call("workload", volume.mount / name, name, count)
        measure(f"`workload {name} {count}`", "at most 1.25x")
        pairs[0][1].require_equal(name)
    before = time.time()
    call("rm", "-r", volume.mount / "create")
    measure("the removal of the 10,000 files", "")
    call(BRICKLOG, "restore", pairs[0][1].mirror, "create", "--at", str(before), "--into", lab / "restored")
    require(sum(path.is_file() for path in (lab / "restored").rglob("*")) == 10000, "the restore")


def slowest_arrival(pair: Pair, prefix: str, goes_on: Callable[[], bool]) -> float:
    """Writes one file after another, and returns the longest that the mirror took to show one."""
    lags: list[float] = []
    while goes_on():
        name = f"{prefix}{len(lags)}"
        (pair.mount / name).write_text(name)
        began, copy = time.perf_counter(), pair.mirror / name
        while not (copy.exists() and copy.read_text() == name):
            require(time.perf_counter() < began + 300, "the mirror has stopped")
            time.sleep(0.005)
        lags.append(time.perf_counter() - began)
        time.sleep(0.1)
    return max(lags)


def expiry(lab: Path) -> None:
    """The quickest way to a million kept files is to adopt a folder that has them."""
    pair, files = Pair(lab, "expiry"), 1_000_000
    for number in range(files // 500):
        (folder := pair.mirror / f"p{number}").mkdir(parents=True)
        for index in range(500):
            os.mknod(folder / f"f{index}")
    call(*pair.sync, "--once", "--adopt", "--keep", "1d")
    folders = [it for it in pair.mirror.glob(".bricklog/undo/*/kept") if any(os.scandir(it))]
    require(sum(len(os.listdir(it)) for it in folders) == files, "what is kept")
    os.sync()
    with pair.worker():
        call(BRICKLOG, "checkpoint", "--state", pair.state, "--wait", 60)
        until = time.time() + 20
        calm = slowest_arrival(pair, "calm", lambda: time.time() < until)
    pair.sync += ["--keep", "1s"]
    began = time.time()
    with pair.worker():
        busy = slowest_arrival(pair, "busy", lambda: time.time() < began + 300 and any(it.exists() for it in folders))
    require(not any(it.exists() for it in folders), "the expiry")
    row(f"the slowest new file, while {files:,} kept files expire in {time.time() - began:.0f} s", f"{busy:.2f} s",
        f"with none to expire {calm:.2f} s", f"{busy / calm:.1f}x the time", "no stall")
