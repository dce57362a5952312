#!/usr/bin/env python3
"""Times modeforge on traces that it makes itself, beside the peers that are named. Needs numpy and GNU time."""

import argparse
import json
import os
import resource
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import traces
from traces import Ring

Command = Sequence[str | Path]

NOISE = 0.01
SMALL = 2000  # rows
REPEATS = 10  # at most, and only while they take less than PATIENCE seconds together
PATIENCE = 1.5
WARMUP = 20  # rows
LOOP_ROWS, LOOP_TOLERANCE = 10_000, "1e-6"
ACCURACY = 1e-6  # the mean error over range at which two simulations count as equally accurate
TOLERANCES = ["1e-4", "1e-6", "1e-7", "1e-8", "1e-9", "1e-10"]  # of OpenModelica's solver
METHODS = {
    "linear": "linear { 1, x0, x0^2, u }",
    "matrix": "matrix",
    "symbolic": "symbolic(x0, u) { +, -, *, /, sin, exp }",
}
EXPORTS = {"spaceex": "M.xml", "modelica": "M.mo", "rust": "m.rs", "c": "m.c", "fmu": "m.fmu", "dot": "m.dot"}


class Failure(Exception):
    """A command failed or ran out of time."""


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    memory: int = 0  # peak bytes

    def __str__(self) -> str:
        memory = f", {self.memory / 1e6:.0f} MB" if self.memory else ""
        return f"{self.wall:.3g} s (CPU {self.cpu:.3g} s{memory})"

    def over(self, other: "Cost") -> str:
        memory = f", memory {self.memory / other.memory:.2f}" if self.memory and other.memory else ""
        return f"{self.wall / other.wall:.2f} (CPU {self.cpu / other.cpu:.2f}{memory})"


def say(label: str, text: object) -> None:
    print(f"  {label:52} {text}", flush=True)


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def once(command: Command, folder: Path) -> tuple[Cost, str]:
    # Without CC, conda-forge's omc looks for the compiler of the machine that built it.
    environment = {"CC": "cc"} | dict(os.environ)
    wall, cpu = time.perf_counter(), children_cpu()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1) or (done.returncode and "check" not in command):
        raise Failure("out of time" if done.returncode == 124 else (done.stderr or done.stdout).strip())
    return Cost(time.perf_counter() - wall, children_cpu() - cpu), done.stdout


class Bench:
    """Runs commands, and keeps each system's files and model for the parts that share them."""

    def __init__(self, args: argparse.Namespace, root: Path) -> None:
        self.args, self.root = args, root
        self.files: dict[Ring, list[Path]] = {}
        self.costs: dict[Ring, Cost] = {}

    def time(self, command: Command, folder: Path) -> tuple[Cost, str]:
        """The quickest of a few runs. GNU time gives the memory, because a child of Python inherits Python's peak."""
        peak = self.root / "peak"
        first, printed = once(["time", "-qf%M", "-o", peak, "timeout", str(self.args.timeout), *command], folder)
        costs = [first]
        while len(costs) < REPEATS and sum(cost.wall for cost in costs) < PATIENCE:
            costs.append(once(command, folder)[0])
        return replace(min(costs, key=lambda cost: cost.wall), memory=1024 * int(peak.read_text())), printed

    def modeforge(self, arguments: str, folder: Path) -> Cost:
        return self.time([self.args.modeforge, *arguments.split()], folder)[0]

    def peer(self, *arguments: str | Path) -> tuple[Cost, int]:
        script = Path(__file__).resolve().with_name("peers.py")
        wall, cpu, result = json.loads(once([self.args.python, script, *arguments], self.root)[1])
        return Cost(wall, cpu), result

    def folder(self, ring: Ring) -> Path:
        if ring not in self.files:
            self.files[ring] = traces.write(ring, Path(tempfile.mkdtemp(dir=self.root)))
        return self.files[ring][0].parent

    def learn(self, label: str, spec: str, paths: list[Path], model: str = "model.json") -> Cost:
        """Also tells what was learned, because a quick wrong answer is no result."""
        folder = paths[0].parent
        (folder / "spec.phi").write_text(spec)
        cost, printed = self.time(
            [self.args.modeforge, "learn", "--json", "--spec=spec.phi", *paths, "-o", model], folder
        )
        learned, findings = json.loads((folder / model).read_text()), json.loads(printed)
        error = max((share for _, _, share in findings["free_run"]), default=float("nan"))
        sizes = f"{len(learned['modes'])} modes, {len(learned['edges'])} edges"
        say(label, f"{cost}: {sizes}, {findings['unexplained_rows']} rows unexplained, free-run error {error:.0e}")
        return cost

    def learn_ring(self, ring: Ring) -> Cost:
        if ring not in self.costs:
            self.folder(ring)
            label = f"{ring.traces} x {ring.rows} rows, visit {ring.visit}, {ring.states} states, noise {ring.noise:g}"
            self.costs[ring] = self.learn(label, ring.spec(), self.files[ring])
        return self.costs[ring]


def loop(bench: Bench) -> None:
    """The paper's loop. Target: 200 times as fast as HyDRA."""
    path = bench.root / "pieces.csv"
    traces.write_piecewise_linear(path, LOOP_ROWS)
    spec = "time every 1\ninput x\noutput y\nflow y in linear { 1, x }\n"
    specs = {"HyDRA's settings": f"{spec}tolerance {LOOP_TOLERANCE}\nwindow 10 step 5\n", "no settings": spec}
    costs = {name: bench.learn(f"learn, {LOOP_ROWS} rows, {name}", text, [path]) for name, text in specs.items()}
    if bench.args.python:
        peer, flows = bench.peer("hydra", path, LOOP_TOLERANCE)
        say("HyDRA", f"{peer}: {flows} modes")
        for name, own in costs.items():
            say(f"HyDRA over learn with {name}", peer.over(own))


def long(bench: Bench) -> None:
    """One long trace. Targets: 5 times polars' read, 3 times the data, and 12 times a tenth of the rows."""
    ring = Ring(bench.args.rows)
    own = bench.learn_ring(ring)
    say("memory over the data as f64", f"{own.memory / (8 * ring.rows * len(ring.columns)):.2f}")
    if bench.args.python:
        peer = min((bench.peer("polars", bench.files[ring][0])[0] for _ in range(2)), key=lambda cost: cost.wall)
        say("polars' read", peer)
        say("learn over polars", own.over(peer))
    say("ten times the rows", own.over(bench.learn_ring(Ring(ring.rows // 10))))


def noise(bench: Bench) -> None:
    """The same with noise. Target: 5 times the clean time."""
    clean = bench.learn_ring(Ring(bench.args.rows))
    say("noisy over clean", bench.learn_ring(Ring(bench.args.rows, noise=NOISE)).over(clean))


def growth(bench: Bench) -> None:
    """Ten times the traces, and the switches. Target: 12 times the time and the memory."""
    few = Ring(1000, visit=100, traces=max(bench.args.rows // 100_000, 1))
    base = bench.learn_ring(few)
    say("ten times the traces", bench.learn_ring(replace(few, traces=10 * few.traces)).over(base))
    slow = Ring(bench.args.rows // 10)
    base = bench.learn_ring(slow)
    say("ten times the switches", bench.learn_ring(replace(slow, visit=slow.visit // 10)).over(base))


MANY_MODES = Ring(10_000, modes=30, visit=100, traces=3)
MANY_STATES = Ring(3000, states=20, visit=100, traces=10)


def modes(bench: Bench) -> None:
    """30 modes."""
    bench.learn_ring(MANY_MODES)


def states(bench: Bench) -> None:
    """20 states."""
    bench.learn_ring(MANY_STATES)


def run_error(path: Path, ring: Ring, truth: traces.Array) -> float:
    """The mean error over range of the worst state, after the warm-up."""
    with path.open() as file:
        names = [name.strip('"') for name in file.readline().strip().split(",")]
        run = np.loadtxt(file, delimiter=",", usecols=[0, *map(names.index, ring.state_names)])
    time, exact = truth[WARMUP:, 0], truth[WARMUP:, 1:]
    found = np.column_stack([np.interp(time, run[:, 0], column) for column in run.T[1:]])
    return float(np.max(np.abs(found - exact).mean(axis=0) / np.ptp(exact, axis=0)))


def simulate(bench: Bench) -> None:
    """A free run with no input. Target: twice as fast as OpenModelica's compiled run of the export."""
    ring = Ring(bench.args.rows // 100, states=3, visit=100, driven=False)
    bench.learn_ring(ring)
    folder, truth = bench.folder(ring), np.vstack(list(traces.Solution(ring).visits(0)))
    scenario = truth.copy()
    scenario[WARMUP:, 1:] = np.nan
    traces.write_table(folder / "scenario.csv", ring.columns, [scenario])
    own = bench.modeforge("simulate model.json --scenario scenario.csv -o run.csv", folder)
    say("simulate", f"{own}: error {run_error(folder / 'run.csv', ring, truth):.0e}")
    if not bench.args.omc:
        return
    export = "export model.json --to modelica --scenario scenario.csv -o Bench.mo"
    once([bench.args.modeforge, *export.split()], folder)
    (folder / "build.mos").write_text('loadFile("Bench.mo"); buildModel(Bench); getErrorString();')
    log = once([bench.args.omc, "build.mos"], folder)[1]
    if not (folder / "Bench").exists():
        raise Failure(log)
    for tolerance in TOLERANCES:
        command = ["./Bench", f"-tolerance={tolerance}"]
        once([*command, "-outputFormat=csv", "-r=peer.csv"], folder)
        if (error := run_error(folder / "peer.csv", ring, truth)) <= ACCURACY:
            break
    for form in ("csv", "mat"):
        peer = bench.time([*command, f"-outputFormat={form}", f"-r=peer.{form}"], folder)[0]
        say(f"OpenModelica, tolerance {tolerance}, to {form}", f"{peer}: error {error:.0e}")
        say("OpenModelica over simulate", peer.over(own))


def methods(bench: Bench) -> None:
    """Each regression method, on one state and one input."""
    for rows in (SMALL, bench.args.rows // 100):
        for level in (0.0, NOISE):
            ring = Ring(rows, states=1, visit=100, noise=level)
            bench.folder(ring)
            for name, domain in METHODS.items():
                bench.learn(f"{name}, {rows} rows, noise {level:g}", ring.spec(domain), bench.files[ring], "other.json")


def commands(bench: Bench) -> None:
    """The other commands, on a short and a long trace, and on a small and a large model."""
    small = Ring(SMALL, visit=100)
    for ring in (small, Ring(bench.args.rows // 10)):
        bench.learn_ring(ring)
        for arguments in (
            "init trace0.csv",
            f"simulate model.json --scenario trace0.csv --warmup {WARMUP} -o run.csv",
            "check model.json trace0.csv",
            "report model.json trace0.csv -o report.html",
        ):
            say(f"{arguments.split()[0]}, {ring.rows} rows", bench.modeforge(arguments, bench.folder(ring)))
    work = {"show": "show model.json"}
    work |= {f"export {target}": f"export model.json --to {target} -o {name}" for target, name in EXPORTS.items()}
    work |= {f"import {target}": f"import {EXPORTS[target]} -o back.json" for target in ("modelica", "spaceex")}
    for ring in (small, MANY_MODES):
        bench.learn_ring(ring)
        for label, arguments in work.items():
            say(f"{label}, {ring.modes} modes", bench.modeforge(arguments, bench.folder(ring)))


PARTS = {part.__name__: part for part in (loop, long, noise, growth, modes, states, simulate, methods, commands)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modeforge", type=os.path.abspath, help="the path of the command to measure")
    parser.add_argument("--python", type=os.path.abspath, help="the path of an interpreter with flowcean and polars")
    parser.add_argument("--omc", type=os.path.abspath, help="the path of OpenModelica's compiler")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rows", type=int, default=10_000_000, help="of the longest trace; others follow from it")
    parser.add_argument("--timeout", type=int, default=300, help="seconds for one command")
    args = parser.parse_args()
    failed = False
    with tempfile.TemporaryDirectory() as root:
        bench = Bench(args, Path(root))
        for name in args.only:
            print(f"{name}: {PARTS[name].__doc__} Load {os.getloadavg()[0]:.1f}.", flush=True)
            try:
                PARTS[name](bench)
            except Failure as failure:
                say("FAILED", failure)
                failed = True
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
