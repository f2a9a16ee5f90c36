"""Prints the measurements as tables in Markdown, and draws them."""

import json
import statistics
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))
from summary import duration

SIDES = {"python": "Python", "rust": "Rust"}
# A whole program is differentiated if its name has one of these.
DERIVATIVES = ["gradient", "jacobian", "particle"]


def fastest(row, side):
    return min((time, name) for name, time in row[side].items())


def ratio(row, side):
    return row["redpoll"]["redpoll"] / fastest(row, side)[0]


def share(row, machine):
    """Of the peak of arithmetic, or else of the bandwidth, which data in the caches can exceed."""
    seconds = row["redpoll"]["redpoll"] * 1e-9
    if row["flops"]:
        return f"{row['flops'] / seconds / (machine['flops'] * (1 + row['is_single'])):.0%} FMA"
    return f"{row['bytes'] / seconds / machine['bandwidth']:.0%}"


def groups(rows):
    return {title: [row for row in rows if row["group"] == title] for title in dict.fromkeys(row["group"] for row in rows)}


def sides_of(row):
    return [side for side in SIDES if side in row]


def table(header, lines):
    print("|", " | ".join(header), "|")
    print("|" + "---|" * len(header))
    for cells in lines:
        print("|", " | ".join(cells), "|")
    print()


def print_group(title, rows, sides, machine):
    def cells(row):
        ours = row["redpoll"]
        yield from [row["name"], duration(ours["redpoll"])]
        for side in sides:
            time, name = fastest(row, side)
            yield from [f"{duration(time)} ({name})", f"{ratio(row, side):.2f}"]
        yield from [share(row, machine), f"{ours['redpoll'] / ours['redpoll_two_threads']:.2f}", duration(row["compile"])]

    print(f"### {title}\n")
    peers = [cell for side in sides for cell in [SIDES[side], "ratio"]]
    table(["row", "Redpoll", *peers, "of peak", "two threads", "compile"], map(cells, rows))
    means = [f"{statistics.geometric_mean(ratio(row, side) for row in rows):.2f} of {SIDES[side]}'s time" for side in sides]
    line = f"Geometric mean: {', and '.join(means)}. Median compile: {duration(statistics.median(row['compile'] for row in rows))}"
    leads = [min(row["peer_compile"].values()) / row["compile"] for row in rows if row["peer_compile"]]
    print(line + (f", and each at least {min(leads):.0f} times as fast as in Numba or JAX.\n" if leads else ".\n"))


def print_programs(title, rows):
    """Whole programs have their peers in Python, and a spelling has the careful one."""

    def cells(row):
        ours, (side,) = row["redpoll"], sides_of(row)
        time, name = fastest(row, side)
        gain = ours["redpoll"] / ours["redpoll_two_threads"]
        return [row["name"], duration(ours["redpoll"]), f"{duration(time)} ({name})", f"{ratio(row, side):.2f}", f"{gain:.2f}", duration(row["compile"])]

    def mean(rows):
        return f"{statistics.geometric_mean(ratio(row, *sides_of(row)) for row in rows):.2f}"

    print(f"### {title}\n")
    table(["row", "Redpoll", "fastest peer", "ratio", "two threads", "compile"], map(cells, rows))
    if title == "Algorithms":
        # Its last rows are held against other computations, so a mean would say nothing.
        return
    derived = [row for row in rows if any(word in row["name"] for word in DERIVATIVES)]
    apart = f", and {mean(derived)} for the {len(derived)} derivatives alone" if derived else ""
    print(f"Geometric mean: {mean(rows)}{apart}. Median compile: {duration(statistics.median(row['compile'] for row in rows))}.\n")


def print_growth(rows, earlier):
    def cells(row):
        old = earlier[row["name"]]
        before, after = (max(ratio(own, side) for side in sides_of(row)) for own in [old, row])
        growth = [f"{row[key] / max(old[key], 1):.1f}" for key in ["bytes", "memory"]]
        return [row["name"], f"{before:.2f}", f"{after:.2f}", f"{after / before - 1:+.0%}", *growth]

    header = ["row", "ratio to the fastest peer, before", "now", "change", "growth of the data", "of memory"]
    table(header, [cells(row) for row in rows if row["name"] in earlier])


def draw(path, rows):
    import matplotlib.pyplot as plt

    plt.rcParams.update({"font.size": 8, "svg.fonttype": "none", "svg.hashsalt": "redpoll"})
    figure, axes = plt.subplots(figsize=(7, 1 + 0.17 * len(rows)), layout="constrained")
    rows = [row for row in rows if "careful" not in row.get("rust", {})]
    for side, marker in zip(SIDES, "os"):
        shown = [row for row in rows if side in row]
        axes.plot([ratio(row, side) for row in shown], [row["name"] for row in shown], marker, markersize=4, label=f"against {SIDES[side]}")
    ticks = [0.1, 0.2, 0.5, 1, 2]
    axes.set(xscale="log", xlabel="Redpoll's time over the fastest peer's; left of the line is faster", ylim=(len(rows), -1))
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.grid(axis="y", linewidth=0.3)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def publish(results, options):
    machine, rows = results["machine"], [row for row in results["rows"] if sides_of(row)]
    if not rows:
        sys.exit("no row with a peer has such a name")
    if options.save:
        options.save.write_text(json.dumps(results))
    print(
        f"One core: {machine['flops'] / 1e9:.1f} GFLOP/s in `f64`, and {machine['bandwidth'] / 1e9:.1f} GB/s.",
        f"Two do {machine['flops_of_two'] / machine['flops']:.2f} times the arithmetic.\n",
    )
    for title, own in groups(rows).items():
        if title in ["Whole programs", "Spellings", "Algorithms"]:
            print_programs(title, own)
        else:
            print_group(title, own, sides_of(own[0]), machine)
    if options.against:
        print_growth(rows, {row["name"]: row for row in json.loads(options.against.read_text())["rows"]})
    if options.chart:
        draw(options.chart, rows)
