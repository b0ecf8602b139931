"""S3 and NATS, each against a real server on the lab's loopback."""
import os
import shutil
import statistics
import subprocess
import time
import uuid
from pathlib import Path

from measure import BRICKLOG, Word, require, row, seconds
from measure import run as call
from replicating import once, volume

ENDPOINT, KEY, SECRET = "http://127.0.0.1:9000", "bench-key", "bench-secret"


def until_it_works(*command: Word) -> None:
    for _ in range(100):
        try:
            call(*command)
            return
        except RuntimeError:
            time.sleep(0.2)
    call(*command)


def s3(lab: Path) -> None:
    for name in "AWS_CA_BUNDLE", "AWS_ENDPOINT_URL_S3", "AWS_SESSION_TOKEN":
        os.environ.pop(name, None)
    os.environ.update(AWS_ENDPOINT_URL=ENDPOINT, AWS_ACCESS_KEY_ID=KEY, AWS_SECRET_ACCESS_KEY=SECRET,
                      RCLONE_CONFIG="/dev/null", RCLONE_CONFIG_S3_TYPE="s3", RCLONE_CONFIG_S3_PROVIDER="Minio",
                      RCLONE_CONFIG_S3_ENDPOINT=ENDPOINT, RCLONE_CONFIG_S3_ACCESS_KEY_ID=KEY,
                      RCLONE_CONFIG_S3_SECRET_ACCESS_KEY=SECRET)
    volume("objects", 1, rollover=2)
    call("workload", lab / "mnt/objects/w", "create", 10000)
    files = lab / "bricks/objects-1/w"
    server = subprocess.Popen(["s3-server", lab / "s3"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    until_it_works("rclone", "mkdir", "s3:bucket")
    ours, theirs = [], []
    for attempt in range(2):
        os.sync()
        theirs.append(seconds("rclone", "copy", files, f"s3:bucket/rclone-{attempt}"))
        os.sync()
        ours.append(seconds(*once(lab, "objects", f"s3://bucket/own-{attempt}", f"objects-{attempt}")))
        call("rclone", "check", files, f"s3:bucket/own-{attempt}/w")
    server.kill()
    taken, rclone = statistics.median(ours), statistics.median(theirs)
    row("first sync of `create 10000` into MinIO", f"{taken:.1f} s", f"`rclone copy` {rclone:.1f} s",
        f"{rclone / taken:.2f}x as fast", "at least 1x")


def write_history(brick: Path, header: bytes) -> None:
    """Like `workload create`: each file is made, written and given its mode, 100 to a directory."""
    folder, index = brick / ".glusterfs/changelogs", []
    (folder / "htime").mkdir(parents=True)
    for epoch in range(1_700_000_015, 1_700_000_765, 15):
        records = []
        for parent in (uuid.uuid4() for _ in range(30)):
            records.append(f"E{parent}\0{4}\0{16877}\0{0}\0{0}\0{uuid.UUID(int=1)}/{parent.hex[:12]}\0")
            for number, gfid in enumerate(uuid.uuid4() for _ in range(100)):
                records.append(f"E{gfid}\0{23}\0{33188}\0{0}\0{0}\0{parent}/file-{number}\0D{gfid}\0M{gfid}\0{38}\0")
        index.append(folder / f"CHANGELOG.{epoch}")
        index[-1].write_bytes(header + "".join(records).encode())
    (folder / "htime/HTIME.1700000000").write_text("".join(f"{path}\0" for path in index))
    (folder / "CHANGELOG").write_bytes(header)


def nats(lab: Path) -> None:
    """The brick is real, and its history is synthetic."""
    volume("told", 1)
    call("umount", lab / "mnt/told")
    call("gluster", "--mode=script", "volume", "stop", "told")
    brick = lab / "bricks/told-1"
    header = (brick / ".glusterfs/changelogs/CHANGELOG").read_bytes().splitlines(keepends=True)[0]
    shutil.rmtree(brick / ".glusterfs/changelogs")
    write_history(brick, header)
    server = subprocess.Popen(["nats-server", "-a", "127.0.0.1", "-js", "-sd", lab / "nats"],
                              stderr=subprocess.DEVNULL)

    def sync(to: str, state: str) -> float:
        os.sync()
        return seconds(BRICKLOG, "sync", "--once", "--brick", brick, "--to", to, "--state", lab / state)

    file = lab / "told.jsonl"
    written = sync(f"jsonl:{file}", "told-file")
    with file.open("rb") as lines:
        events = sum(1 for _ in lines)
    ours, bare = [], []
    for attempt in range(3):
        until_it_works("nats-client", "add", "own", "own")
        ours.append(sync("nats://127.0.0.1/own", f"told-{attempt}"))
        require(int(call("nats-client", "count", "own").stdout) == events, "events")
        call("nats-client", "delete", "own")
        call("nats-client", "add", "bare", "bare")
        os.sync()
        bare.append(seconds(BRICKLOG.parent / "examples/bare_publisher", file, "bare"))
        require(int(call("nats-client", "count", "bare").stdout) == events, "the bare publisher")
        call("nats-client", "delete", "bare")
    server.kill()
    taken, floor = statistics.median(ours), statistics.median(bare)
    row(f"{events:,} events to NATS", f"{events / taken:,.0f} a second", f"a bare publisher {events / floor:,.0f}",
        f"{taken / floor:.2f}x the time", "50,000 a second, or at most 1.5x")
    row("the same to a file", f"{events / written:,.0f} a second", "", "", "")
