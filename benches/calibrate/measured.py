#!/usr/bin/env python3
"""Fits the physical models in examples/measured to their training traces, and scores a free run on each test trace."""

from __future__ import annotations

import argparse
import csv
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

MODELS = Path(__file__).resolve().parents[2] / "examples" / "measured"
# The RMS error that each model must stay within on its test trace, in the signal's unit.
TARGETS = {"cascaded_tanks": 0.30, "flexhouse": 0.65, "lgm50_rate": 0.035, "servo_stick_slip": 0.055}
# Targets that are not met, with the error at which the model fails all the same.
MISSED = {"lgm50_rate": 0.045, "servo_stick_slip": 0.065}


def column(path: Path, name: str) -> list[float]:
    with path.open(newline="") as file:
        return [float(row[name] or "nan") for row in csv.DictReader(file)]


def call(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def score(program: Path, name: str, data: Path, work: Path) -> bool:
    goal = tomllib.loads((data / "goal.toml").read_text())
    model, run, began = work / "model.json", work / "run.csv", os.times().children_user
    summary = call(program, "fit", MODELS / f"{name}.mo", *sorted(data.glob("train*.csv")), "-o", model, "--json")
    seconds, training = os.times().children_user - began, json.loads(summary)["signals"][0]["after"]
    call(program, "simulate", model, "--scenario", data / "scenario0.csv", "-o", run, "--quiet")
    pairs = list(zip(column(data / "test0.csv", goal["state"]), column(run, goal["state"]), strict=True))
    error = math.sqrt(statistics.fmean((measured - simulated) ** 2 for measured, simulated in pairs[goal["warmup"] :]))
    passed = error <= MISSED.get(name, TARGETS[name])
    verdict = "ok  " if error <= TARGETS[name] else "miss" if passed else "FAIL"
    figures = f"training {training:<7.3g} test {error:<7.3g} target {TARGETS[name]:<6} {seconds:5.1f} s of CPU"
    print(f"{verdict} {name:17} {figures}", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--measured", type=Path, required=True, help="the folder with a folder for each plant")
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=list(TARGETS), metavar="NAME")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        passed = [score(args.program.resolve(), name, args.measured / name, Path(work)) for name in args.only]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
