"""The usual layout: three replica sets of three bricks, with one brick of each set on each of three hosts."""
import os
import statistics
import time
from pathlib import Path

from measure import Word, row, seconds
from measure import run as call
from replicating import Layout, beside_gsyncd, new_mount, once, volume

ROUNDS = 5
WORKLOADS = ("create", 3000), ("fops", 150)


def spread(name: str, sets: int, changelog: str = "on", rollover: int = 15) -> None:
    call("env", f"ROLLOVER={rollover}", f"CHANGELOG={changelog}", "gluster-lab", "cluster", name, sets)


def catch_up(sync: list[Word]) -> tuple[float, float]:
    """The time of a run, and of an idle one after it."""
    os.sync()
    return seconds(*sync), seconds(*sync)


def directory(lab: Path) -> None:
    call("gluster-lab", "peers", 3)
    spread("spread", 3)
    volume("local", 9, "replica", 3)
    delayed = ["--ssh-option", "ProxyCommand=delayed-link 5 %h %p"]
    cases = {"hosts": ("spread", []), "delayed": ("spread", delayed), "local": ("local", [])}
    runs = [(case, f"{case}-{number}") for number in range(ROUNDS) for case in cases]

    def sync(case: str, mirror: str) -> list[Word]:
        return [*once(lab, cases[case][0], lab / mirror, mirror), *cases[case][1]]

    for run in runs:
        call(*sync(*run))
    for name, count in WORKLOADS:
        for each in "spread", "local":
            call("workload", lab / "mnt" / each / name, name, count)
        # Until the idle runs have no record left to look at again.
        time.sleep(32)
        times: dict[str, list[tuple[float, float]]] = {case: [] for case in cases}
        for case, mirror in runs:
            times[case].append(catch_up(sync(case, mirror)))
        hosts, far, local = (statistics.median(busy for busy, _ in times[case])
                             - statistics.median(idle for _, idle in times[case]) for case in cases)
        copies = []
        for number in range(3):
            with new_mount(lab, "spread") as mount:
                copies.append(seconds("rsync", "-aHAX", f"{mount / name}/", lab / f"rsync-{name}-{number}"))
        rsync = statistics.median(copies)
        for case, mirror in runs[:len(cases)]:
            with new_mount(lab, cases[case][0]) as mount:
                call("tree-diff", mount / name, lab / mirror / name)
        for case, mirror in runs[len(cases):]:
            call("tree-diff", lab / f"{case}-0" / name, lab / mirror / name)
        row(f"`{name} {count}` on three hosts", f"{hosts:.2f} s", f"`rsync -aHAX` {rsync:.1f} s",
            f"{rsync / hosts:.1f}x as fast", "at least 5x")
        row("the same", f"{hosts:.2f} s", f"all bricks on one host {local:.2f} s", f"{hosts / local:.2f}x the time",
            "at most 1.5x")
        row("the same, 5 ms to each other host", f"{far:.2f} s", f"with no delay {hosts:.2f} s",
            f"{far / hosts:.2f}x the time", "at most 2x")


def secondary(lab: Path) -> None:
    """Each secondary is one replica set on the same three hosts."""
    call("gluster-lab", "peers", 3)
    layout = Layout(lambda name: spread(name, 3, "off", 2), lambda name: spread(name, 1, "off"), "or at most 1.2x")
    beside_gsyncd(lab, "create", 3000, 3, layout)
