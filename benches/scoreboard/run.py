"""Times Redpoll, its Rust peers and its Python peers on every workload, and prints one table.

It installs the Python peers under Cargo's target folder. It needs Linux, to pin a core.
"""

import argparse
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = ["numpy", "scipy", "numba", "jax", "python-graphblas", "matplotlib"]


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder with matrices/ and tensors/; without it, their rows are left out")
    parser.add_argument("--rows", default="", help="parts of names, such as spmv,add; one that starts with - leaves rows out, as in --rows=-power")
    parser.add_argument("--scale", type=int, default=1, help="multiplies each row's size")
    parser.add_argument("--rounds", type=int, default=12, help="how many turns each contender gets")
    parser.add_argument("--rust-only", action="store_true", help="leaves the Python peers out")
    parser.add_argument("--save", type=Path, help="writes the measurements to this JSON file")
    parser.add_argument("--against", type=Path, help="compares with a run that was saved at another scale")
    parser.add_argument("--chart", type=Path, help="draws the ratios in this SVG or PNG file")
    return parser.parse_args()


def main():
    options = arguments()
    home = (ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "scoreboard").resolve()
    if Path(sys.prefix).resolve() != home:
        python = home / "bin" / "python"
        if not (home / "installed").exists():
            venv.create(home, with_pip=True)
            subprocess.run([python, "-m", "pip", "install", "--quiet", *PACKAGES], check=True)
            (home / "installed").touch()
        # NumPy asks for huge pages by itself. This gives them to every contender.
        os.execve(python, [python, *sys.argv], os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"})

    import contest
    import report

    results = contest.run(ROOT, options)
    report.publish(results, options)


if __name__ == "__main__":
    main()
