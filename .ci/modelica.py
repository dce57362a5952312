#!/usr/bin/env python3
"""Learns each example and some of the scorer's systems, and holds OpenModelica's run of each export against `simulate`."""

from __future__ import annotations

import argparse
import bisect
import csv
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LIMIT = 1e-3  # of the mean error over a signal's range
WARMUP = 20
TIMEOUT = 300  # seconds for one command
# Between them: each timing, static maps, timers, both kinds of input, resets, hidden derivatives and nonlinear terms.
SYSTEMS = [
    ("paper", "piecewise_linear"),
    ("paper", "ball_linear"),
    ("sampled", "piecewise_arx"),
    ("sampled", "buck_converter"),
    ("sampled", "setpoint_thermostat"),
    ("events", "ball"),
    ("events", "tanks"),
    ("events", "batch_cycle"),
    ("events", "dc_motor_position_PID"),
    ("events", "lotkaVolterra"),
    ("events", "spiking_neuron"),
    ("events", "overflow_tank"),
    ("uneven", "oci"),
    ("noisy", "simple_heating_system"),
]
SCRIPT = """loadFile("Bench.mo"); getErrorString();
simulate(Bench, outputFormat="csv", simflags="-alarm=120"); getErrorString();
"""


@dataclass(frozen=True)
class Case:
    name: str
    spec: Path
    traces: list[Path]
    scenario: Path


def examples(folder: Path) -> Iterator[Case]:
    for spec in sorted(folder.glob("*/spec.phi")):
        traces = sorted(spec.parent.glob("*.csv"))
        yield Case(f"example {spec.parent.name}", spec, traces, traces[0])


def scorer_systems(scorer: Path, chosen: list[tuple[str, str]] | None) -> Iterator[Case]:
    sys.path.insert(0, str(scorer))
    cases = importlib.import_module("cases")
    systems = tomllib.loads((scorer / "systems.toml").read_text())
    every = [(tier, name) for name, system in systems.items() for tier in system["tiers"] if tier != "bare"]
    for tier, name in chosen or every:
        folder = cases.build(name, systems[name], tier, 1)
        yield Case(f"{tier} {name}", folder / "spec.phi", sorted(folder.glob("train*.csv")), folder / "scenario0.csv")


def call(command: list[str | Path], folder: Path) -> str:
    # Without CC, conda-forge's omc looks for the compiler of the machine that built it.
    environment = {"CC": "cc"} | dict(os.environ)
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=TIMEOUT, check=False
    )
    if done.returncode:
        raise RuntimeError(done.stderr.strip())
    return done.stdout


def columns(path: Path) -> dict[str, list[str]]:
    with path.open(newline="") as file:
        header, *rows = csv.reader(file)
    return {name: [row[index] for row in rows] for index, name in enumerate(header)}


def sample(times: list[float], values: list[float], time: float) -> float:
    """The value at a time, between the result's rows on either side of it."""
    after = min(max(bisect.bisect_left(times, time), 1), len(times) - 1)
    span = times[after] - times[after - 1]
    share = min(max((time - times[after - 1]) / span, 0.0), 1.0) if span else 0.0
    return values[after - 1] + share * (values[after] - values[after - 1])


def worst_error(folder: Path) -> float:
    expected, found = columns(folder / "run.csv"), columns(folder / "Bench_res.csv")
    rows = [float(cell) for cell in next(iter(expected.values()))[WARMUP:]]
    times = [float(cell) for cell in found["time"]]
    errors = []
    for variable in json.loads((folder / "model.json").read_text())["variables"]:
        if variable["role"] in ("state", "output") and variable.get("column"):
            wanted = [float(cell) for cell in expected[variable["column"]][WARMUP:]]
            values = [float(cell) for cell in found[variable["name"]]]
            gaps = (abs(sample(times, values, time) - value) for time, value in zip(rows, wanted, strict=True))
            errors.append(statistics.fmean(gaps) / ((max(wanted) - min(wanted)) or 1.0))
    return max(errors)


def check(program: Path, case: Case) -> bool:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        scenario: list[str | Path] = ["model.json", "--scenario", case.scenario, "--warmup", str(WARMUP)]
        (folder / "run.mos").write_text(SCRIPT)
        try:
            call([program, "learn", "--spec", case.spec, *case.traces, "-o", "model.json"], folder)
            call([program, "simulate", *scenario, "-o", "run.csv"], folder)
            call([program, "export", *scenario, "--to", "modelica", "-o", "Bench.mo"], folder)
            log = call(["omc", "run.mos"], folder)
            # omc exits with 0 whatever happens.
            if "The simulation finished successfully" not in log:
                raise RuntimeError(log)
            error = worst_error(folder)
        except (RuntimeError, subprocess.TimeoutExpired) as fault:
            print(f"FAIL {case.name}: {fault}", flush=True)
            return False
    print(f"{'ok  ' if error <= LIMIT else 'FAIL'} {case.name:36} {error:.1e}", flush=True)
    return error <= LIMIT


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--all", action="store_true", help="every system of the scorer, on each tier that has a spec")
    args = parser.parse_args()
    cases = [*examples(ROOT / "examples"), *scorer_systems(ROOT / "benches/score", None if args.all else SYSTEMS)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(pool.map(lambda case: check(args.program.resolve(), case), cases))
    print(f"OpenModelica agrees on {sum(passed)} of {len(passed)}")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
