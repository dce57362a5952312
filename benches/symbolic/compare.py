#!/usr/bin/env python3
"""Symbolic regression on textbook formulas: modeforge beside Operon. Needs numpy, scikit-learn and pyoperon."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyoperon.sklearn import SymbolicRegressor  # type: ignore[import-untyped, import-not-found, unused-ignore]

Array = NDArray[np.float64]
Predictor = Callable[[Array], Array]

FUNCTIONS = {name: getattr(np, name) for name in ("sin", "cos", "exp", "log", "sqrt")}
ROWS = 2000
# For each noise level, the error on the wider ranges below which a formula counts as recovered. Both are shares of the
# standard deviation. The clean limit leaves room for Operon's single precision.
LIMITS = {0.0: 1e-3, 0.01: 1e-2}


@dataclass
class Outcome:
    recovered: bool
    seconds: float
    cpu_seconds: float


def evaluate(formula: str, names: list[str], points: Array) -> Array:
    variables = dict(zip(names, points.T, strict=True))
    return np.asarray(eval(formula.replace("^", "**"), {"__builtins__": {}}, FUNCTIONS | variables), dtype=np.float64)


def clocks() -> Array:
    """Wall time, and the CPU time of this process and its finished children."""
    children = os.times().children_user + os.times().children_system
    return np.array([time.perf_counter(), time.process_time() + children])


def modeforge(args: argparse.Namespace, names: list[str], points: Array, values: Array) -> tuple[Predictor, Array]:
    """Times the whole process, with reading the trace and writing the model."""
    with tempfile.TemporaryDirectory() as folder:
        spec, trace, model = (Path(folder, name) for name in ("spec.phi", "trace.csv", "model.json"))
        listed = ", ".join(names)
        domain = f"symbolic({listed}) {{ +, -, *, /, {', '.join(FUNCTIONS)} }}"
        spec.write_text(f"time every 1\ninput {listed} held\noutput out\nflow out in {domain}\nmodes 1\n")
        np.savetxt(trace, np.column_stack([points, values]), "%.17g", ",", header=f"{','.join(names)},out", comments="")
        environment = os.environ | {"RAYON_NUM_THREADS": str(args.threads)}
        command = [args.modeforge, "learn", "--spec", spec, trace, "-o", model]
        start = clocks()
        subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        taken = clocks() - start
        formula = json.loads(model.read_text())["modes"][0]["flow"][0]["equation"].split("=")[1]
    return lambda at: evaluate(formula, names, at), taken


def operon(args: argparse.Namespace, _names: list[str], points: Array, values: Array) -> tuple[Predictor, Array]:
    """Times the fit alone. Constant tuning is on, and the length limit is just above the longest formula's."""
    regressor = SymbolicRegressor(
        allowed_symbols=f"add,sub,mul,div,{','.join(FUNCTIONS)},constant,variable",
        optimizer_iterations=5,
        max_length=20,
        max_evaluations=args.evaluations,
        n_threads=args.threads,
        random_state=args.seed,
    )
    start = clocks()
    regressor.fit(points, values)
    return regressor.predict, clocks() - start


TOOLS = {"modeforge": modeforge, "operon": operon}


def attempt(args: argparse.Namespace, tool: str, case: dict[str, Any], noise: float) -> Outcome:
    names = [name for name in case if name != "formula"]
    low, high, wider_low, wider_high = np.array([case[name] for name in names], dtype=np.float64).T
    rng = np.random.default_rng(args.seed)
    train, test = rng.uniform(low, high, (ROWS, len(names))), rng.uniform(wider_low, wider_high, (ROWS, len(names)))
    values, truth = evaluate(case["formula"], names, train), evaluate(case["formula"], names, test)
    predict, taken = TOOLS[tool](args, names, train, values + noise * values.std() * rng.standard_normal(ROWS))
    with np.errstate(all="ignore"):
        error = np.sqrt(np.mean((predict(test) - truth) ** 2)) / truth.std()
    return Outcome(bool(error <= LIMITS[noise]), *taken)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modeforge", help="the command to measure")
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--only", nargs="+", metavar="FORMULA")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--evaluations", type=int, default=100_000, help="Operon's budget")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    cases = tomllib.loads(Path(__file__).with_name("formulas.toml").read_text())
    for noise in LIMITS:
        for tool in args.tools:
            outcomes = []
            for name in args.only or cases:
                outcome = attempt(args, tool, cases[name], noise)
                outcomes.append(outcome)
                print(
                    f"  {name:22}{'recovered' if outcome.recovered else 'missed':11}{outcome.seconds:7.3f} s",
                    flush=True,
                )
            print(
                f"{tool}, noise {noise:.0%}: {sum(each.recovered for each in outcomes)} of {len(outcomes)} recovered,",
                f"median {statistics.median(each.seconds for each in outcomes):.3f} s,",
                f"{statistics.median(each.cpu_seconds for each in outcomes):.3f} s of CPU",
            )


if __name__ == "__main__":
    main()
