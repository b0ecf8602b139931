#!/usr/bin/env python3
"""Measure bricklog beside its peers in one run, and print the figures of docs/benchmarks.md, each with its target.

  benches/peers.py [SUITE...]      needs root, what lab/install-tools installs, GNU time and about 12 GB in /var/tmp;
                                   `scale` takes 10 M inodes there

BRICKLOG=PATH measures that binary in place of a new release build.
Each output or copy is checked before its time is reported.
"""
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import clusters
import large
import questions
import reading
import regressions
import replicating
import servers
import syncing
import undoing
import verifying
from measure import PROJECT

SUITES = {"read": reading.run, "ask": questions.run, "sync": syncing.run,
          "gsyncd": replicating.gsyncd, "latency": replicating.latency, "s3": servers.s3, "nats": servers.nats,
          "cluster": clusters.directory, "secondary": clusters.secondary, "restart": large.first_sync_and_restart,
          "files": large.files, "links": large.hard_links, "scale": large.scale, "undo": undoing.run,
          "expiry": undoing.expiry, "verify": verifying.run, "release": regressions.run}


def passes_in_a_lab(name: str) -> bool:
    """A lab each, so that no suite shares the cores with the bricks of another."""
    lab = PROJECT / "lab/gluster-lab"
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="bricklog-bench.") as folder:
        subprocess.run([lab, "up", folder], check=True)
        try:
            return subprocess.run([lab, "in", folder, sys.executable, __file__, name], check=False).returncode == 0
        finally:
            subprocess.run([lab, "down", folder], check=True)


def main() -> None:
    names = sys.argv[1:] or list(SUITES)
    if not set(names) <= SUITES.keys():
        sys.exit(__doc__)
    if "LAB" in os.environ:
        for name in names:
            SUITES[name](Path(os.environ["LAB"]))
        return
    if "BRICKLOG" not in os.environ or "nats" in names:
        build = ["cargo", "build", "--release", "--bins", "--example", "bare_publisher"]
        subprocess.run(build, cwd=PROJECT, check=True)
    if "release" in names:
        subprocess.run([PROJECT / "lab/build-released", "release"], stdout=subprocess.DEVNULL, check=True)
    if "read" in names:
        subprocess.run(["cargo", "bench", "--no-run", "--bench", "parse"], cwd=PROJECT, check=True)
    print("| measure | bricklog | beside | ratio | target |\n| --- | --- | --- | --- | --- |", flush=True)
    failed = [name for name in names if not passes_in_a_lab(name)]
    if failed:
        sys.exit(f"these suites failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
