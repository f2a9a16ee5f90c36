"""The dense and sparse rows on a device, beside kernels written by hand and whichever of PyTorch, JAX and CuPy is installed.

Inputs and results stay on the device, and every result is checked before it is timed.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import contest
import device_peers
import operands


def queued_time(call: Callable[[], Any], wait: Callable[[Any], Any]) -> float:
    """The best time of a call in nanoseconds, in batches that end with one wait, as Redpoll's do."""
    count, best, begin = 1, float("inf"), time.perf_counter()
    while best == float("inf") or time.perf_counter() - begin < contest.TURN:
        start = time.perf_counter()
        for _ in range(count):
            result = call()
        wait(result)
        spent = time.perf_counter() - start
        if spent < contest.DEVICE_BATCH:
            count *= 2
        else:
            best = min(best, spent * 1e9 / count)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the binary of the benchmark `workloads`")
    parser.add_argument("device", help="opencl or cuda, or one of several, as in cuda:1")
    parser.add_argument("--rows", default="Dense,Sparse")
    parser.add_argument("--scale", default="1")
    parser.add_argument("--alone", action="store_true", help="without the peers in Python")
    options = parser.parse_args()
    libraries = [] if options.alone else device_peers.installed()
    with tempfile.TemporaryDirectory() as folder:
        settings = {"REDPOLL_SERVE": folder, "REDPOLL_ROWS": options.rows, "REDPOLL_SCALE": options.scale, "REDPOLL_DEVICE": options.device}
        server = subprocess.Popen([options.program], env=os.environ | settings, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        requests, answers = server.stdin, server.stdout
        assert requests and answers

        def ask(number: int) -> float:
            print(f"{number} {contest.TURN}", file=requests, flush=True)
            return float(answers.readline())

        machine, ratios = json.loads(answers.readline()), []
        print(f"{machine['device']} copies {machine['bandwidth'] / 1e9:.1f} GB/s.\n")
        print("| row | Redpoll | fastest peer | ratio | of a copy's speed | all on the device | to source |\n" + "|---" * 7 + "|")
        for line in answers:
            row = json.loads(line)
            inputs, expected = ([operands.load(Path(folder), tensor) for tensor in row[key]] for key in ["inputs", "results"])
            timers: dict[tuple[str, str], Callable[[], float]] = {
                (name, name): partial(ask, number) for number, name in enumerate(row["contenders"])
            }
            for library in libraries:
                if call := library.prepare(row["name"], inputs):
                    operands.check(library.to_host(call()), expected[0], f"{row['name']}/{library.name}")
                    timers["python", library.name] = partial(queued_time, call, library.wait)
            times = {name: spent for (_, name), spent in contest.take_turns(timers, 7).items()}
            print(file=requests, flush=True)
            own, peer = times.pop("redpoll"), " | "
            if times:
                name = min(times, key=times.__getitem__)
                ratios.append(own / times[name])
                peer = f"{times[name] / 1e3:.1f} µs ({name}) | {ratios[-1]:.2f}"
            speed = sum(map(operands.size, [*inputs, *expected])) / own * 1e9 / machine["bandwidth"]
            whole = "yes" if row["is_on_device"] else "no"
            print(f"| {row['name']} | {own / 1e3:.1f} µs | {peer} | {speed:.0%} | {whole} | {row['compile'] / 1e6:.2f} ms |", flush=True)
        if server.wait():
            raise SystemExit("the benchmark failed")
        if ratios:
            print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f} of the fastest peer's time.")


if __name__ == "__main__":
    main()
