"""The parser, `check`, `dump` and `replay`."""
import json
import shutil
import time
from pathlib import Path

from measure import BRICKLOG, PROJECT, Word, medians, peak_mib, require, row
from measure import run as call


def criterion_seconds(name: str) -> float:
    estimates = PROJECT / "target/criterion/one-thread" / name / "new/estimates.json"
    return float(json.loads(estimates.read_text())["median"]["point_estimate"]) / 1e9


def run(lab: Path) -> None:
    small, large = lab / "history-2m", lab / "history-20m"
    call("synth-history", small, 2_000_000)
    call("synth-history", large, 20_000_000)
    files = sorted(small.rglob("CHANGELOG.*"))
    call("gluster-lab", "volume", "read", 1)
    brick = lab / "bricks/read-1"
    call("sync")

    call("env", f"BRICKLOG_BENCH_INPUT={small}", "cargo", "bench", "--offline", "--manifest-path",
         PROJECT / "Cargo.toml", "--bench", "parse", "--", "/parse")
    ours, crate = criterion_seconds("parse"), criterion_seconds("parse-glusterchangelog")
    row("parse, one thread", f"{ours:.3f} s", f"`glusterchangelog` {crate:.3f} s",
        f"{crate / ours:.1f}x as fast", "at least 2x")

    reference = call("libgfchangelog-decode", brick, 2, *files)
    library = float(reference.stderr.split()[0])
    require(call(BRICKLOG, "dump", "--format", "gluster", small).stdout == reference.stdout, "dump")
    require(b"ok: 2,000,000 records" in call(BRICKLOG, "check", small).stdout, "check")
    cat, check, dump, replay = medians(
        15, ["cat", *files], [BRICKLOG, "check", small],
        [BRICKLOG, "dump", "--format", "gluster", small], [BRICKLOG, "replay", "--format", "gluster", small])
    row("`check`", f"{check:.3f} s", f"`cat` {cat:.3f} s", f"{check / cat:.1f}x the time", "at most 2x")
    for name, taken, target in (("dump", dump, 20), ("replay", replay, 10)):
        row(f"`{name} --format gluster`", f"{taken:.3f} s", f"libgfchangelog {library:.1f} s",
            f"{library / taken:.0f}x as fast", f"at least {target}x")

    replaying: list[Word] = [BRICKLOG, "replay", "--format", "gluster"]
    short, long = medians(3, [*replaying, small], [*replaying, large])
    row("`replay`, 20 M records", f"{long:.2f} s", f"2 M records {short:.2f} s",
        f"{long / short:.1f}x the time", "at most 12x")
    peaks = [peak_mib(*replaying, it) for it in (small, large)]
    row("`replay`, peak memory at 20 M", f"{peaks[1]:.0f} MiB", f"2 M records {peaks[0]:.0f} MiB", "",
        "under 256 MiB")
    shutil.rmtree(large)

    call("workload", lab / "mnt/read", "churn", 2500)
    time.sleep(5)
    records, net = (call(BRICKLOG, name, brick).stdout.count(b"\n") for name in ("dump", "replay"))
    row("`workload churn 2500`, net", f"{net} operations", f"{records:,} records", f"{net / records:.1%}",
        "at most 3%")
