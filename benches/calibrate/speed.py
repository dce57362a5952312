#!/usr/bin/env python3
"""Races `fit` against SciPy's least squares over the model as OpenModelica compiles it, in CPU time.

Each case is a folder with Plant.mo, which has the first guesses, Truth.mo, and train*.csv with even rows. The peer
needs numpy, SciPy, a C compiler and `omc`.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

Array = NDArray[np.float64]
BOUNDED = re.compile(r"parameter \S+ (\w+)\(.*?min = ([^,)]+), max = ([^,)]+)\) = ([-+.\deE]+)")
STATE = re.compile(r"(\w+)\(start = ([-+.\deE]+)\)")
FLAG = re.compile(r"Boolean (\w+)")
INPUT = re.compile(r"(discrete )?input Real (\w+)")
# The peer is stopped as soon as its worst parameter is this near the truth, or as near as that of `fit`.
ACCURACY = 0.01
# A held input steps within this share of a row.
RAMP = 1e-6
# The integrator's relative tolerance, and its root as the step of finite differences.
TOLERANCE, STEP = 1e-6, 1e-3
# A run that fails errs by this many standard deviations of the signal in each row.
FAILED = 10.0


class Finished(Exception):
    """The peer has reached the accuracy, or its time is up."""


@dataclass
class Outcome:
    seconds: float
    worst: float  # the largest relative error of a parameter


def values(model: Path) -> dict[str, list[float]]:
    """The least, the greatest and the written value of each bounded parameter."""
    return {name: [float(x) for x in numbers] for name, *numbers in BOUNDED.findall(model.read_text())}


def cpu() -> float:
    """The CPU time so far, of this process and its children."""
    return sum(os.times()[:4])


def ours(program: Path, case: Path, work: Path) -> Outcome:
    command: list[str | Path] = [program, "fit", case / "Plant.mo", *sorted(case.glob("train*.csv"))]
    truth, began = values(case / "Truth.mo"), cpu()
    printed = subprocess.run([*command, "-o", work / "Fitted.mo", "--json"], check=True, stdout=subprocess.PIPE).stdout
    worst = max(abs(each["value"] / truth[each["name"]][2] - 1) for each in json.loads(printed)["parameters"])
    return Outcome(cpu() - began, worst)


def compile_model(text: str, work: Path) -> None:
    # OpenModelica refuses a discrete input. The input file holds its steps.
    (work / "Plant.mo").write_text(text.replace("discrete input", "input"))
    (work / "build.mos").write_text('loadFile("Plant.mo"); buildModel(Plant, outputFormat="csv"); getErrorString();')
    compilers = {"CC": "cc", "CXX": "c++"} | os.environ
    log = subprocess.run(["omc", "build.mos"], cwd=work, env=compilers, check=True, capture_output=True, text=True)
    if not (work / "Plant").exists():
        raise SystemExit(log.stdout)


class Trace:
    """One recording, and runs of the compiled model along it."""

    def __init__(self, path: Path, text: str, work: Path) -> None:
        table = np.genfromtxt(path, delimiter=",", names=True)
        inputs = {name: bool(held) for held, name in INPUT.findall(text)}
        clock, *names = table.dtype.names or ()
        self.work, self.time = work, table[clock]
        self.signal = next(name for name in names if name not in inputs)
        self.measured = table[self.signal]
        self.start = {name: float(table[name][0] if name in names else x) for name, x in STATE.findall(text)}
        self.flags = dict.fromkeys(FLAG.findall(text), "false")
        spacing = self.time[1] - self.time[0]
        self.options = [f"-startTime={self.time[0]}", f"-stopTime={self.time[-1]}", f"-stepSize={spacing}"]
        self.options += [f"-tolerance={TOLERANCE}", f"-variableFilter={self.signal}", "-noEventEmit", "-alarm=5"]
        if inputs:
            rows = np.column_stack([self.time, *(table[name] for name in inputs)])
            if any(inputs.values()):
                steps = np.flatnonzero(np.diff(rows[:, 1:], axis=0).any(axis=1)) + 1
                before = np.column_stack([self.time[steps] - RAMP * spacing, rows[steps - 1, 1:]])
                rows = np.vstack([rows[0], before, rows[steps], rows[-1] + np.eye(rows.shape[1])[0] * spacing])
                rows = rows[rows[:, 0].argsort()]
            np.savetxt(work / path.name, rows, delimiter=",", header=",".join(["time", *inputs]), comments="")
            self.options.append(f"-csvInput={path.name}")

    def residuals(self, settings: dict[str, float]) -> Array:
        override = ",".join(f"{name}={value}" for name, value in {**settings, **self.flags}.items())
        command = ["./Plant", f"-override={override}", *self.options]
        if subprocess.run(command, cwd=self.work, check=False, capture_output=True).returncode:
            return np.full(len(self.time), FAILED * self.measured.std())
        with (self.work / "Plant_res.csv").open() as file:
            column = file.readline().strip().split(",").index(f'"{self.signal}"')
            run = np.loadtxt(file, delimiter=",", usecols=(0, column), ndmin=2)
        return np.asarray(np.interp(self.time, run[:, 0], run[:, 1]) - self.measured, dtype=np.float64)

    def best_residuals(self, settings: dict[str, float]) -> Array:
        """Also tries the other start of each Boolean, and keeps the better."""
        best = self.residuals(settings)
        for name, was in self.flags.items():
            self.flags[name] = "true" if was == "false" else "false"
            other = self.residuals(settings)
            if other @ other < best @ best:
                best = other
            else:
                self.flags[name] = was
        return best


class Peer:
    """Single shooting. The unknowns are the parameters, scaled to lie between 0 and 1, and each trace's start."""

    def __init__(self, case: Path, work: Path, accuracy: float, cap: float) -> None:
        text = (case / "Plant.mo").read_text()
        compile_model(text, work)
        self.traces = [Trace(path, text, work) for path in sorted(case.glob("train*.csv"))]
        self.names = list(parameters := values(case / "Plant.mo"))
        self.truth = np.array([value for *_, value in values(case / "Truth.mo").values()])
        self.is_positive = np.array([low > 0 for low, *_ in parameters.values()])
        written = np.array(list(parameters.values())).T
        self.low, self.high, self.guess = np.where(self.is_positive, np.log(np.abs(written)), written)
        self.accuracy, self.cap, self.worst, self.began = accuracy, cap, np.inf, cpu()
        self.latest: list[Array] = []

    def parameters(self, x: Array) -> Array:
        coordinates = self.low + x[: len(self.names)] * (self.high - self.low)
        values: Array = np.where(self.is_positive, np.exp(coordinates), coordinates)
        return values

    def columns(self, trace: int) -> range:
        states = len(self.traces[trace].start)
        return range(len(self.names) + trace * states, len(self.names) + (trace + 1) * states)

    def settings(self, x: Array, trace: int) -> dict[str, float]:
        if cpu() - self.began > self.cap:
            raise Finished
        names = [*self.names, *self.traces[trace].start]
        return dict(zip(names, map(float, [*self.parameters(x), *x[self.columns(trace)]]), strict=True))

    def residuals(self, x: Array) -> Array:
        self.worst = min(self.worst, np.abs(self.parameters(x) / self.truth - 1).max())
        if self.worst <= self.accuracy:
            raise Finished
        self.latest = [trace.best_residuals(self.settings(x, i)) for i, trace in enumerate(self.traces)]
        return np.concatenate(self.latest)

    def jacobian(self, x: Array) -> Array:
        """By forward differences. A start changes only its own trace, so the others are not run for it."""
        blocks = [np.zeros((len(trace.time), len(x))) for trace in self.traces]
        for i, (trace, block) in enumerate(zip(self.traces, blocks, strict=True)):
            for column in [*range(len(self.names)), *self.columns(i)]:
                moved, step = x.copy(), STEP * max(1.0, abs(x[column]))
                moved[column] += step
                block[:, column] = (trace.residuals(self.settings(moved, i)) - self.latest[i]) / step
        return np.vstack(blocks)

    def race(self) -> Outcome:
        """From the first guess, and after each local minimum from random values within the bounds."""
        starts = [value for trace in self.traces for value in trace.start.values()]
        bounds = ([0.0] * len(self.names) + [-np.inf] * len(starts), [1.0] * len(self.names) + [np.inf] * len(starts))
        shares, random = (self.guess - self.low) / (self.high - self.low), np.random.default_rng(1)
        try:
            while True:
                least_squares(self.residuals, [*shares, *starts], self.jacobian, bounds, x_scale="jac", ftol=1e-4)
                shares = random.random(len(self.names))
        except Finished:
            return Outcome(cpu() - self.began, self.worst)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--cases", type=Path, required=True, help="the folder with a folder for each case")
    parser.add_argument("--cap", type=float, default=60, help="the peer's seconds of CPU for one case")
    args = parser.parse_args()
    for case in sorted(model.parent for model in args.cases.resolve().glob("*/Truth.mo")):
        with tempfile.TemporaryDirectory() as work:
            fitted = ours(args.program.resolve(), case, Path(work))
            accuracy = max(ACCURACY, fitted.worst)
            peer = Peer(case, Path(work), accuracy, args.cap).race()
        bound = "" if peer.worst <= accuracy else "over "
        print(
            f"{case.name:14} fit {fitted.seconds:5.2f} s, off by {fitted.worst:5.2%}   "
            f"peer {peer.seconds:5.1f} s, off by {peer.worst:6.1%}   {bound}{peer.seconds / fitted.seconds:.0f} times",
            flush=True,
        )


if __name__ == "__main__":
    main()
