"""Prints the last criterion run, and those saved with `--save-baseline`, as one table, with each row's ratio to its fastest peer.

Each time is that of the contender's best sample, because other load on a machine only ever adds time.
"""

import json
import os
import statistics
import sys
from pathlib import Path


def duration(nanoseconds):
    if nanoseconds is None:
        return ""
    unit, size = next(scale for scale in [("s", 1e9), ("ms", 1e6), ("µs", 1e3), ("ns", 0)] if nanoseconds >= scale[1])
    return f"{nanoseconds / (size or 1):.3g} {unit}"


def print_gradients(rows):
    print("| row | value | with gradient | ratio | compile |")
    print("|---|---|---|---|---|")
    ratios = {row: times["gradient"] / times["value"] for row, times in rows.items()}
    for row, times in rows.items():
        cells = [duration(times["value"]), duration(times["gradient"]), f"{ratios[row]:.2f}", duration(times["compile_gradient"])]
        print("|", " | ".join([row, *cells]), "|")
    mean = statistics.geometric_mean([ratio for row, ratio in ratios.items() if rows[row]["value"] >= 100] or [1])
    median = statistics.median(times["compile_gradient"] for times in rows.values())
    print(f"\ngeometric mean of the rows whose value takes 100 ns: {mean:.2f}; median compile: {duration(median)}\n")


def main():
    root = Path(os.environ.get("CARGO_TARGET_DIR", "target")) / "criterion"
    rows = {}
    for path in sorted(root.glob("*/*/*/sample.json")):
        row, contender = path.parts[-4:-2]
        samples = json.loads(path.read_text())
        best = min(time / count for time, count in zip(samples["times"], samples["iters"]))
        times = rows.setdefault(row, {})
        times[contender] = min(best, times.get(contender, best))
    if not rows:
        sys.exit(f"no results under {root}: run `cargo bench` first")

    gradients = {row: rows.pop(row) for row in list(rows) if "gradient" in rows[row]}
    if gradients:
        print_gradients(gradients)
    print("| row | Redpoll | fastest peer | ratio | portable | gain from two threads | compile |")
    print("|---|---|---|---|---|---|---|")
    for row, times in rows.items():
        ours, shared = times.get("redpoll"), times.get("redpoll_two_threads")
        peers = [(time, name) for name, time in times.items() if not name.startswith(("redpoll", "compile"))]
        best, peer = min(peers, default=(None, None))
        cells = [
            row,
            duration(ours),
            f"{duration(best)} ({peer})" if best else "",
            f"{ours / best:.2f}" if ours and best else "",
            duration(times.get("redpoll_portable")),
            f"{ours / shared:.2f}" if ours and shared else "",
            duration(times.get("compile", times.get("compile_long"))),
        ]
        print("|", " | ".join(cells), "|")
    compiles = [times["compile"] for times in rows.values() if "compile" in times]
    if compiles:
        print(f"\nmedian compile: {duration(statistics.median(compiles))}")


if __name__ == "__main__":
    main()
