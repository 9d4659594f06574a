"""Runs compare.py three times on each folder of programs, prints the medians as tables, and draws a chart."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from matplotlib.figure import Figure

HERE = Path(__file__).parent
SUITES = ("workloads", "science", "kernels", "unseen")


def measured(suite, runs):
    """For each program, the median of each figure."""
    found = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.json"
        for _ in range(runs):
            subprocess.run(
                [sys.executable, HERE / "compare.py", HERE / suite, "--json", path],
                check=True,
                stdout=sys.stderr,
            )
            found.append(json.loads(path.read_text())["rows"])
    for row in (row for each in found for row in each.values()):
        row["first"] = row["jax_first_s"] / row["first_s"]
    return {
        name: {key: statistics.median(each[name][key] for each in found) for key in row}
        for name, row in found[0].items()
    }


def report(suite, rows):
    print(f"\n| {suite} | First call, s | JAX | Speed-up | Step, ms | JAX | Speed-up |\n|---|{'--:|' * 6}")
    for name, row in rows.items():
        first = f"{row['first_s']:.2f} | {row['jax_first_s']:.2f} | {row['first']:.1f}x"
        print(
            f"| {name} | {first} | {row['step_s'] * 1e3:.3g} | {row['jax_step_s'] * 1e3:.3g} | {row['speedup']:.2f}x |"
        )
    for label, summary in (("Geometric mean", statistics.geometric_mean), ("Worst", min)):
        first, steady = (summary(row[key] for row in rows.values()) for key in ("first", "speedup"))
        print(f"| **{label}** | | | **{first:.1f}x** | | | **{steady:.2f}x** |", flush=True)


def draw(results, path):
    figure = Figure((14, 4.2), layout="constrained")
    for axes, (suite, rows) in zip(figure.subplots(1, len(results), sharex=True), results.items()):
        names = sorted(rows, key=lambda name: rows[name]["speedup"])
        axes.barh(
            names, [rows[name]["speedup"] - 1 for name in names], left=1, color="#3b76af", label="a step"
        )
        axes.plot(
            [rows[name]["first"] for name in names], names, "o", color="#e8863a", label="the first call"
        )
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(title=suite, xscale="log", xlabel="JAX's time over tinyfn's")
        axes.set_xticks([0.3, 1, 3, 10, 30], ["0.3", "1", "3", "10", "30"])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--chart", type=Path, default=HERE.parent / "build" / "performance.png")
    options, results = parser.parse_args(), {}
    for suite in SUITES:
        results[suite] = measured(suite, options.runs)
        report(suite, results[suite])
    draw(results, options.chart)


if __name__ == "__main__":
    main()
