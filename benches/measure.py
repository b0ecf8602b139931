"""Running and timing commands."""
import os
import statistics
import subprocess
import time
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
BRICKLOG = Path(os.environ.get("BRICKLOG", PROJECT / "target/release/bricklog"))
Word = str | Path | int


def run(*command: Word) -> subprocess.CompletedProcess[bytes]:
    done = subprocess.run([str(word) for word in command], capture_output=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{command[:6]}: {done.stdout[-2000:]!r} {done.stderr[-2000:]!r}")
    return done


def seconds(*command: Word) -> float:
    began = time.perf_counter()
    words = [str(word) for word in command]
    subprocess.run(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def medians(rounds: int, *commands: list[Word]) -> list[float]:
    """The commands take turns, so that a slow moment of the machine hits them alike."""
    times = [[seconds(*command) for command in commands] for _ in range(rounds + 1)]
    return [statistics.median(column) for column in zip(*times[1:], strict=True)]


def peak_mib(*command: Word) -> float:
    words = ["/usr/bin/time", "-f", "%M", *map(str, command)]
    done = subprocess.run(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
    return int(done.stderr.split()[-1]) / 1024


def require(holds: bool, what: str) -> None:
    if not holds:
        raise RuntimeError(f"wrong result: {what}")


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)
