"""What keeping every change costs."""
import statistics
import time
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
