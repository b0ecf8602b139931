"""The mirror worker beside the first release's, on the same changes."""
import os
import random
import shutil
import statistics
import time
from pathlib import Path

from measure import BRICKLOG, PROJECT, require, row
from measure import run as call
from syncing import Pair, latency_and_idling

RELEASED = PROJECT / "target/released/target/release/bricklog"
BINARIES = {"ours": BRICKLOG, "released": RELEASED}
CATCH_UPS, ROUNDS = 21, 3


class Both:
    """Two mirrors of one brick. The workers take turns to go first, when the caches are colder."""

    def __init__(self, lab: Path, name: str) -> None:
        self.ours = Pair(lab, name)
        self.pairs = [self.ours, self.ours.beside(RELEASED, "released")]
        self.times: dict[str, list[list[float]]] = {}

    def measure(self, what: str) -> None:
        times = self.times.setdefault(what, [[], []])
        for which in (0, 1) if len(times[0]) % 2 else (1, 0):
            times[which].append(self.pairs[which].once())

    def report(self) -> None:
        for what, times in self.times.items():
            ours, theirs = map(statistics.median, times)
            row(what, f"{ours:.3f} s", f"the release {theirs:.3f} s", f"{ours / theirs:.2f}x the time", "at most 1x")


def catch_up(lab: Path) -> None:
    """Many mirrors of one workload, since single times differ by more than the two workers do."""
    both, mirrors = Both(lab, "create"), []
    for number in range(CATCH_UPS):
        mirrors.append([both.ours.beside(binary, f"{name}{number}") for name, binary in BINARIES.items()])
        for pair in mirrors[-1]:
            pair.once()
    folder = both.ours.mount / "folder"
    call("workload", folder, "create", 10000)
    time.sleep(16)
    for both.pairs in mirrors:
        both.measure("catching up on `workload create 10000`")
        call("diff", "-r", both.ours.brick / "folder", both.pairs[0].mirror / "folder")
    shutil.rmtree(folder)
    time.sleep(16)
    for both.pairs in mirrors:
        both.measure("the removal of those files")
        require(not any((pair.mirror / "folder").exists() for pair in both.pairs), "removal")
    both.report()


def large_tree(lab: Path) -> None:
    both, rng, files = Both(lab, "large"), random.Random(1), 100_000
    both.ours.plant(0, files)
    for number in range(3):
        for pair in both.pairs:
            # Removing a tree would slow down the next one that is made on ext4.
            for old in pair.mirror, pair.state:
                if old.exists():
                    os.rename(old, f"{old}.{number}")
        both.measure(f"first sync of {files:,} files")
    for _ in range(ROUNDS):
        paths = [f"p{number // 500}/f{number % 500}" for number in rng.sample(range(files), 100)]
        for path in paths:
            (both.ours.mount / path).write_bytes(rng.randbytes(4096))
        both.measure("100 changes among them")
        for pair in both.pairs:
            require(all((pair.mount / it).read_bytes() == (pair.mirror / it).read_bytes() for it in paths), "changes")
        time.sleep(31)
        for pair in both.pairs:
            pair.once()
    both.report()


def run(lab: Path) -> None:
    catch_up(lab)
    large_tree(lab)
    ours = latency_and_idling(Pair(lab, "live"))
    theirs = latency_and_idling(Pair(lab, "released-live").beside(RELEASED, "released"))
    row("a new file is whole in the mirror, p99", f"{ours[0]:.3f} s", f"the release {theirs[0]:.3f} s", "", "")
    row("idle", f"{ours[1]:.2%} of a core", f"the release {theirs[1]:.2%}", "", "")
