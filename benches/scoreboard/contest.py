"""Runs the rows. All contenders of a row take turns on one core, so that other load meets them alike."""

import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# The seconds of one turn. A large cache takes some dozens of calls to settle on a new set of data.
TURN = 0.12
# The seconds that a batch of calls takes at least.
BATCH = 200e-6
DEVICE_BATCH = 10e-3


def executable(root):
    flags = {"RUSTFLAGS": os.environ.get("RUSTFLAGS", "-C target-cpu=native")}
    command = ["cargo", "bench", "--features=full", "--bench", "workloads", "--no-run", "--message-format=json-render-diagnostics"]
    built = subprocess.run(command, cwd=root, env=os.environ | flags, stdout=subprocess.PIPE, check=True)
    messages = map(json.loads, built.stdout.splitlines())
    return next(own["executable"] for own in messages if own.get("target", {}).get("name") == "workloads")


def best_time(call):
    count, best, begin = 1, math.inf, time.perf_counter()
    while best == math.inf or time.perf_counter() - begin < TURN:
        start = time.perf_counter()
        for _ in range(count):
            call()
        spent = time.perf_counter() - start
        if spent < BATCH:
            count *= 2
        else:
            best = min(best, spent * 1e9 / count)
    return best


def take_turns(timers, rounds):
    """Each contender's best time. One that is far behind, or that takes seconds, sits most rounds out."""
    times = {name: timer() for name, timer in timers.items()}
    for turn in range(1, rounds):
        for name in random.Random(turn).sample(list(timers), len(timers)):
            lead = min(time for other, time in times.items() if other[0] == name[0])
            if turn < (1 if times[name] > 3 * lead > 1e9 else 2 if times[name] > min(3 * lead, 1e9) else rounds):
                times[name] = min(times[name], timers[name]())
    return times


def run(root, options):
    program, cores = executable(root), os.sched_getaffinity(0)
    for name in ["OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"]:
        os.environ.pop(name, None)
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", JAX_ENABLE_X64="1")
    with tempfile.TemporaryDirectory() as folder:
        settings = {"REDPOLL_SERVE": folder, "REDPOLL_ROWS": options.rows, "REDPOLL_SCALE": str(options.scale)}
        settings |= {"REDPOLL_DATA": str(options.data.resolve())} if options.data else {}
        server = subprocess.Popen([program], env=os.environ | settings, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        results = {"machine": json.loads(server.stdout.readline()), "rows": []}
        # This pins only the server's first thread, and all of the libraries that are imported from here on.
        for process in [server.pid, 0]:
            os.sched_setaffinity(process, {min(cores)})
        import operands

        if not options.rust_only:
            import peers
            import programs

        def ask(line):
            print(line, file=server.stdin, flush=True)

        def rust_timer(number):
            return lambda: ask(f"{number} {TURN}") or float(server.stdout.readline())

        for line in server.stdout:
            row = json.loads(line)
            print(row["name"], end=" ", file=sys.stderr, flush=True)
            inputs, expected = ([operands.load(Path(folder), tensor) for tensor in row.pop(key)] for key in ["inputs", "results"])
            side = lambda name: "redpoll" if name.startswith("redpoll") else "rust"
            timers = {(side(name), name): rust_timer(number) for number, name in enumerate(row.pop("contenders"))}
            row |= {"bytes": sum(map(operands.size, [*inputs, *expected])), "peer_compile": {}}
            row["is_single"] = inputs[0].dtype == "float32"
            if options.rust_only or ("rust", "careful") in timers:
                calls = []
            elif row["group"] in ["Whole programs", "Algorithms"]:
                calls = programs.of(row["name"], inputs, expected)
            else:
                calls = peers.of(row["name"], inputs, *expected)
            for name, call in calls:
                start = time.perf_counter()
                result = call()
                first = time.perf_counter() - start
                for actual, wanted in zip(result if len(expected) > 1 else [result], expected, strict=True):
                    operands.check(actual, wanted, f"{row['name']}/{name}")
                del result
                timers["python", name] = lambda call=call: best_time(call)
                if name.startswith(("Numba", "JAX")):
                    row["peer_compile"][name] = first * 1e9
            for (side, name), best in take_turns(timers, options.rounds).items():
                row.setdefault(side, {})[name] = best
                if name in row["peer_compile"]:
                    row["peer_compile"][name] -= best
            results["rows"].append(row)
            del timers, calls, inputs, expected
            ask("")
        print(file=sys.stderr)
        if server.wait() != 0:
            sys.exit("the Rust side failed")
    return results
