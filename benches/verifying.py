"""Comparing a mirror with a volume on three hosts."""
import statistics
from pathlib import Path

from clusters import spread
from measure import BRICKLOG, row, seconds
from measure import run as call
from replicating import new_mount, once


def run(lab: Path) -> None:
    call("gluster-lab", "peers", 3)
    spread("spread", 3)
    call("workload", lab / "mnt/spread/create", "create", 3000)
    sync = once(lab, "spread", lab / "mirror", "mirror")
    call(*sync)
    ours, theirs = [], []
    for _ in range(3):
        ours.append(seconds(BRICKLOG, "verify", "--state", sync[sync.index("--state") + 1]))
        with new_mount(lab, "spread") as mount:
            theirs.append(seconds("rsync", "-acn", f"{mount}/", lab / "mirror"))
    taken, rsync = statistics.median(ours), statistics.median(theirs)
    row("`verify` of `create 3000`", f"{taken:.2f} s", f"`rsync -acn` {rsync:.1f} s", f"{rsync / taken:.1f}x as fast",
        "at least 2x")
