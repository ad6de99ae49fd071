"""Times the command line's bulk work: against its yardsticks, and at two sizes.

It needs a build with `--profile dist`, `sqlite3`, Linux's /proc, and google-cloud-bigtable.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
WIDEROW = HERE.parents[1] / "target/dist/widerow"
COLUMNS = ["id", "name", "email", "city", "born", "balance", "note"]


class Cost(NamedTuple):
    seconds: float
    heap_mib: int


def measure(*command: str | Path) -> Cost:
    """The heap is the peak of anonymous memory, which leaves out mapped files."""
    os.sync()
    start, heap = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError, IndexError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                heap = max(heap, int(status.split("RssAnon:")[1].split()[0]) >> 10)
            time.sleep(0.005)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Cost(time.perf_counter() - start, heap)


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def write_csv(path: Path, megabytes: int) -> int:
    """Customers in no order of their keys. Gives their number."""
    chance, lines = random.Random(1), 0
    words = ["".join(chance.choices("etaoinshrdlu", k=chance.randint(3, 9))) for _ in range(5000)]
    with path.open("w") as file:
        file.write(",".join(COLUMNS) + "\n")
        while file.tell() < megabytes * 10**6:
            for _ in range(10_000):
                first, last, city, *note = chance.choices(words, k=12)
                file.write(
                    f"{chance.getrandbits(64):016x},{first} {last},{first}@example.com,{city},"
                    f'{chance.randint(1930, 2010)},{chance.random() * 1e4:.2f},"{" ".join(note)}"\n'
                )
            lines += 10_000
    return lines


def import_csv(csv: Path, db: Path, lines: int) -> Cost:
    shutil.rmtree(db, ignore_errors=True)
    output(WIDEROW, "--db", db, "create-table", "t", "f")
    cost = measure(WIDEROW, "--db", db, "import", "t", csv, "--key", "id", "--family", "f")
    assert int(output(WIDEROW, "--db", db, "count", "t")) == lines
    return cost


def import_sqlite(csv: Path, db: Path, lines: int) -> Cost:
    """It has a cache as large as widerow's memory budget."""
    db.unlink(missing_ok=True)
    table = f"CREATE TABLE t(id TEXT PRIMARY KEY, {', '.join(COLUMNS[1:])})"
    cost = measure(
        "sqlite3", db, "PRAGMA cache_size=-524288", table, f".import --csv --skip 1 {csv} t"
    )
    assert int(output("sqlite3", db, "SELECT count(*) FROM t")) == lines
    return cost


def local_work(work: Path, megabytes: int) -> Iterator[tuple[str, Cost]]:
    csv, db, backup = work / f"{megabytes}.csv", work / "db", work / "backup"
    lines = write_csv(csv, megabytes) if not csv.exists() else sum(1 for _ in csv.open("rb")) - 1
    yield "import", import_csv(csv, db, lines)
    yield "sqlite3 .import", import_sqlite(csv, work / "sqlite", lines)
    yield "export", measure(WIDEROW, "--db", db, "export", "t")
    yield "check", measure(WIDEROW, "--db", db, "check")
    for options in ([], ["--no-links"]):
        yield (
            " ".join(["backup", *options]),
            measure(WIDEROW, "--db", db, "backup", backup, *options),
        )
        shutil.rmtree(backup)


@contextmanager
def serving(db: Path) -> Iterator[str]:
    command: list[str | Path] = [
        WIDEROW,
        "--db",
        db,
        "serve",
        "--bigtable",
        "0",
        "--log-level",
        "warn",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


def copies(work: Path, megabytes: int) -> Iterator[tuple[str, Cost]]:
    """From one server to another."""
    csv, db, copy = work / "copied.csv", work / "db", work / "copy"
    lines = write_csv(csv, megabytes)
    import_csv(csv, db, lines)
    for name in ("copy", "Python loop"):
        output(WIDEROW, "--db", copy, "create-table", "t", "f")
        with serving(db) as source, serving(copy) as target:
            if name == "copy":
                yield name, measure(WIDEROW, "copy", f"grpc://{source}", f"grpc://{target}", "t")
            else:
                yield name, measure(sys.executable, HERE / "copy_loop.py", source, target, "t")
        assert int(output(WIDEROW, "--db", copy, "count", "t")) == lines
        shutil.rmtree(copy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["local", "copy"])
    parser.add_argument("megabytes", type=int, nargs="+", help="sizes of the CSV file")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print("| Work | CSV, MB | Seconds | Heap, MiB |\n|---|--:|--:|--:|")
    for megabytes in args.megabytes:
        costs: dict[str, list[Cost]] = {}
        with TemporaryDirectory() as work:
            for _ in range(args.rounds):
                for name, cost in {"local": local_work, "copy": copies}[args.what](
                    Path(work), megabytes
                ):
                    costs.setdefault(name, []).append(cost)
        for name, rounds in costs.items():
            seconds, heap = median(it.seconds for it in rounds), max(it.heap_mib for it in rounds)
            print(f"| {name} | {megabytes} | {seconds:.2f} | {heap} |", flush=True)


if __name__ == "__main__":
    main()
