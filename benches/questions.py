"""`stats`, `log` and `changes`."""
import json
import os
import shutil
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measure import BRICKLOG, Word, medians, peak_mib, require, row, seconds
from measure import run as call

SYNTH_START = 1_700_000_000
REAL_FILES = 25_000


def commands(history: Path) -> dict[str, list[Word]]:
    busiest = json.loads(call(BRICKLOG, "stats", "--json", "--until", SYNTH_START + 15, history).stdout)["files"][0]
    require(json.loads(call(BRICKLOG, "log", "--json", busiest["path"], history).stdout)["events"], "log")
    return {"stats": [BRICKLOG, "stats", history],
            "log": [BRICKLOG, "log", busiest["path"], history],
            "changes": [BRICKLOG, "changes", "--since", SYNTH_START, history]}


def count(command: list[Word], *counter: str) -> int:
    """The output is too large to hold."""
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE) as child:
        return int(subprocess.run(counter, stdin=child.stdout, capture_output=True, check=True).stdout)


def synthetic(lab: Path, small: Path, large: Path) -> None:
    short, long = commands(small), commands(large)
    stats = json.loads(call(*short["stats"], "--json").stdout)
    require(stats["records"] == 2_000_000 and stats["unresolved"] == 0, "stats")
    made = sum(stats["fops"][fop] for fop in ("CREATE", "MKDIR", "LINK"))
    require(count(short["changes"], "grep", "-ac", "^NEW ") == made - stats["fops"]["UNLINK"], "changes")
    size = count(short["changes"], "wc", "-c")

    files = sorted(small.rglob("CHANGELOG.*"))
    decodes = (call("libgfchangelog-decode", lab / "bricks/ask-1", 2, *files) for _ in range(3))
    library = statistics.median(float(done.stderr.split()[0]) for done in decodes)
    for name, taken, target in zip(short, medians(7, *short.values()), (5, 5, 3), strict=True):
        output = f", {size / 1e9:.1f} GB of paths" if name == "changes" else ""
        row(f"`{name}`{output}", f"{taken:.2f} s", f"libgfchangelog {library:.1f} s",
            f"{library / taken:.1f}x as fast", f"at least {target}x")
    for name in short:
        peak = peak_mib(*long[name])
        taken, base = seconds(*long[name]), medians(3, short[name])[0]
        row(f"`{name}`, 20 M records", f"{taken:.1f} s, {peak:,.0f} MiB", f"2 M records {base:.2f} s",
            f"{taken / base:.1f}x the time", "at most 12x, under 2 GiB")
    shutil.rmtree(large)


def real(lab: Path, span: list[Word]) -> None:
    brick, theirs = lab / "bricks/ask-1", lab / "glusterfind.out"
    peer = seconds("glusterfind", "query", "ask", theirs, *span)
    ours = call(BRICKLOG, "changes", brick, *span).stdout.splitlines()
    top = os.fsencode(lab / "mnt/ask")
    tree = {os.path.relpath(os.path.join(at, name), top) for at, dirs, files in os.walk(top) for name in dirs + files}
    require(sorted(ours) == sorted(b"NEW " + path for path in tree), "changes")
    require(set(ours) <= set(theirs.read_bytes().splitlines()), "glusterfind")
    records = json.loads(call(BRICKLOG, "stats", "--json", brick).stdout)["records"]
    taken = medians(5, [BRICKLOG, "changes", brick, *span])[0]
    row(f"`changes`, {records:,} records of a real brick", f"{taken:.3f} s", f"`glusterfind query` {peer:.1f} s",
        f"{peer / taken:.0f}x as fast", "")


def run(lab: Path) -> None:
    call("gluster-lab", "volume", "ask", 1)
    call("gluster", "volume", "set", "ask", "storage.build-pgfid", "on")
    small, large = lab / "asked-2m", lab / "asked-20m"
    time.sleep(3)
    since = int(time.time())
    time.sleep(3)
    with ThreadPoolExecutor() as pool:
        inputs = [pool.submit(call, "synth-history", small, 2_000_000),
                  pool.submit(call, "synth-history", large, 20_000_000)]
        call("workload", lab / "mnt/ask", "create", REAL_FILES)
        call("workload", lab / "mnt/ask", "churn", REAL_FILES // 10)
        time.sleep(4)
        until = int(time.time())
        for made in inputs:
            made.result()
    call("sync")
    synthetic(lab, small, large)
    real(lab, ["--since-time", since, "--end-time", until])
