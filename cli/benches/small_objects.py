"""Times jobs of many small objects under `nodalloc run`, beside glibc and preloaded peers.

    python3 cli/benches/small_objects.py [--rounds N] [--cold] [--command PATH] PYTHON...

The peers are Debian's libmimalloc2.0, libjemalloc2 and libtcmalloc-minimal4.
"""

from __future__ import annotations

import argparse
import ctypes.util
import mmap
import resource
import statistics
import subprocess
import sys

JOBS = {
    "records": """
rows = [{"id": i, "name": f"user {i}", "tags": [str(i % 97), str(i % 89)]} for i in range(600_000)]
by_name = {row["name"]: row for row in rows}
assert sum(len(by_name[f"user {i * 7919 % len(rows)}"]["tags"]) for i in range(len(rows)))
""",
    "json": """
import json
text = json.dumps([{"id": i, "text": f"line {i}", "at": {"x": i / 3}} for i in range(100_000)])
for _ in range(6):
    assert len(json.loads(text)) == 100_000
""",
    "words": """
index = {}
for line in range(200_000):
    for word in f"w{line * 31 % 500_009} w{line * 17 % 300_007} w{line % 1009}".split():
        index.setdefault(word, []).append((line, word.upper()))
assert sorted(index)
""",
}
PEERS = ["mimalloc", "jemalloc", "tcmalloc_minimal"]


def launchers(command: str) -> dict[str, list[str]]:
    """The words that go before the interpreter, for each contender."""
    found = {"glibc": ["env"], "nodalloc": [command, "run", "--"]}
    for peer in PEERS:
        library = ctypes.util.find_library(peer) or sys.exit(f"lib{peer} is not installed")
        found[peer] = ["env", f"LD_PRELOAD={library}"]
    return found


def warm_up() -> None:
    """A virtual machine's host takes free huge pages back, and then their first touch is slow."""
    with mmap.mmap(-1, 512 << 20, flags=mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        for offset in range(0, len(memory), mmap.PAGESIZE):
            memory[offset] = 1


def processor_seconds(words: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(words, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="+", metavar="PYTHON")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--cold", action="store_true", help="touch no memory before each run")
    parser.add_argument("--command", default="nodalloc")
    options = parser.parse_args()
    contenders = launchers(options.command)
    print("python", "job", *contenders, "best peer / nodalloc", sep="\t")
    for python in options.pythons:
        for job, source in JOBS.items():
            times: dict[str, list[float]] = {name: [] for name in contenders}
            # Interleaved, so that a slow spell of the machine hits every contender.
            for _ in range(options.rounds):
                for name, launcher in contenders.items():
                    if not options.cold:
                        warm_up()
                    times[name].append(processor_seconds([*launcher, python, "-c", source]))
            medians = {name: statistics.median(each) for name, each in times.items()}
            ratio = min(medians[peer] for peer in PEERS) / medians["nodalloc"]
            figures = (f"{seconds:.3f}" for seconds in medians.values())
            print(python, job, *figures, f"{ratio:.2f}", sep="\t", flush=True)


if __name__ == "__main__":
    main()
