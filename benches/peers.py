#!/usr/bin/env python3
"""Measure bricklog beside its peers in one run, and print the tables of docs/benchmarks.md.

  benches/peers.py [SUITE...]      needs root, what .ci/run installs, GNU time and about 12 GB in /var/tmp

Each output or copy is checked before its time is reported.
"""
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import questions
import reading
import replicating
import servers
import syncing
from measure import PROJECT

SUITES = {"read": reading.run, "ask": questions.run, "sync": syncing.run, "replica": replicating.replica,
          "gsyncd": replicating.gsyncd, "latency": replicating.latency, "s3": servers.s3, "nats": servers.nats}


def main() -> None:
    names = sys.argv[1:] or list(SUITES)
    if not set(names) <= SUITES.keys():
        sys.exit(__doc__)
    if "LAB" in os.environ:
        print("| measure | bricklog | beside | ratio | target |\n| --- | --- | --- | --- | --- |")
        for name in names:
            SUITES[name](Path(os.environ["LAB"]))
        return
    subprocess.run(["cargo", "build", "--release", "--bins", "--example", "bare_publisher"], cwd=PROJECT, check=True)
    if "read" in names:
        subprocess.run(["cargo", "bench", "--no-run"], cwd=PROJECT, check=True)
    lab = PROJECT / "lab/gluster-lab"
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="bricklog-bench.") as folder:
        subprocess.run([lab, "up", folder], check=True)
        try:
            subprocess.run([lab, "in", folder, sys.executable, __file__, *names], check=True)
        finally:
            subprocess.run([lab, "down", folder], check=True)


if __name__ == "__main__":
    main()
