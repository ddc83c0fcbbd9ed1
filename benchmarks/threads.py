"""Time solves on one thread and on several. The summary covers those that take over 2 s on one thread.

python benchmarks/threads.py FILE.nl ... [--threads 2]
"""

import argparse
import statistics
from pathlib import Path

from thalweg.minlp.core.options import SolveOptions
from thalweg.minlp.io.reader import read_instance
from thalweg.minlp.solve import solve

MIN_SERIAL_SECONDS = 2.0


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--time-limit", type=float, default=15)
    args = parser.parse_args()
    speedups = []
    print("| Instance | Serial, s | Nodes | Parallel, s | Nodes | Speed-up |\n" + "| --- " * 6 + "|")
    for path in args.files:
        instance = read_instance(path)
        serial = solve(instance, SolveOptions(args.time_limit, threads=1))
        if serial.status != "optimal" or serial.seconds < MIN_SERIAL_SECONDS:
            continue
        parallel = solve(instance, SolveOptions(args.time_limit, threads=args.threads))
        speedups.append(serial.seconds / parallel.seconds)
        cells = " | ".join(f"{result.seconds:.2f} | {result.nodes}" for result in (serial, parallel))
        note = "" if parallel.status == "optimal" else f" ({parallel.status})"
        print(f"| {path.stem} | {cells} | {speedups[-1]:.2f}{note} |", flush=True)
    if speedups:
        print(f"\nGeometric mean of the speed-ups: {statistics.geometric_mean(speedups):.2f}")


if __name__ == "__main__":
    main()
