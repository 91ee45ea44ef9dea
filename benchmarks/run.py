"""Checks Insum, times it beside its peers, and writes results.json and charts."""

import argparse
import dataclasses
import importlib.util
import json
import os
import re
import statistics
import warnings
from importlib import metadata
from pathlib import Path

import charts
from common import Result
from suites import SUITES

import insum


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/dev bench", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", help=f"of {', '.join(SUITES)}; by default all that can run"
    )
    parser.add_argument(
        "--data", type=Path, help="a folder whose matrices/ holds .mtx files"
    )
    parser.add_argument(
        "--out", type=Path, default=Path(__file__).parents[1] / "build" / "bench"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()}")
    if arguments.data and not any(arguments.data.glob("matrices/*.mtx*")):
        parser.error(f"{arguments.data}/matrices has no .mtx files")
    return arguments


def describe_machines() -> tuple[str, str | None]:
    import torch

    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    threads = os.environ.get("INSUM_NUM_THREADS", len(os.sched_getaffinity(0)))
    cpu = f"{threads} cores of {model[1] if model else 'a CPU'}"
    return cpu, torch.cuda.get_device_name() if torch.cuda.is_available() else None


def show(result: Result) -> None:
    line = f"  {result.name:48} {result.insum:9.2f} {result.unit:2}"
    if result.speedup:
        line += f" against {result.peer:9.2f}  {result.speedup:5.2f}x"
    for name, value in result.details.items():
        line += (
            f"  {name}={value:.3g}" if isinstance(value, float) else f"  {name}={value}"
        )
    print(line, flush=True)


def main() -> None:
    arguments = parse_arguments()
    warnings.filterwarnings("ignore", "Sparse")
    cpu, gpu = describe_machines()
    versions = {name: metadata.version(name) for name in ("numpy", "scipy", "torch")}
    suites: dict[str, object] = {}
    report = {
        "format": 1,
        "versions": {"insum": insum.__version__, **versions},
        "suites": suites,
    }
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.suites or SUITES:
        suite = SUITES[name]
        machine = gpu if suite.needs_gpu else cpu
        print(
            f"{name}: {suite.title}, " + (f"on {machine}" if machine else "needs a GPU")
        )
        if not machine:
            continue
        if suite.package and not importlib.util.find_spec(suite.package):
            print(f"  needs the package {suite.package}")
            continue
        results = []
        for result in suite.run(arguments.data):
            show(result)
            results.append(result)
        entry = {
            "machine": machine,
            "peer": suite.peer,
            "results": [*map(dataclasses.asdict, results)],
        }
        summary = {}
        if speedups := [each.speedup for each in results if each.speedup]:
            summary = {
                "geometric_mean": statistics.geometric_mean(speedups),
                "worst": min(speedups),
            }
            print(
                "  {geometric_mean:.2f}x as a geometric mean, {worst:.2f}x at worst".format(
                    **summary
                )
            )
            charts.draw(arguments.out / f"{name}.svg", suite, results, machine)
        suites[name] = entry | summary
        (arguments.out / "results.json").write_text(json.dumps(report, indent=1) + "\n")
    print(f"The results are in {arguments.out}")


if __name__ == "__main__":
    main()
