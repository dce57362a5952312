"""Writes exact traces of a family of hybrid systems, of any length, from their closed-form solution."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Phasors = NDArray[np.complex128]

PERIOD = 0.01  # seconds: a log at 100 Hz
DRIVE = 0.37  # the input's angular frequency for each visit. It is no multiple of the switching, so nothing repeats.
LONGEST_VISIT = 4  # in typical visits


@dataclass(frozen=True)
class Ring:
    """Linear flows, visited in turn. The first state rises and falls between thresholds, as in a thermostat.

    A second state lags, if the count is even. The others are damped oscillators, which each take one complex number.
    """

    rows: int
    states: int = 2
    modes: int = 2
    visit: int = 1000  # rows, roughly
    traces: int = 1
    noise: float = 0.0  # a share of each state's standard deviation
    driven: bool = True

    @property
    def state_names(self) -> list[str]:
        return [f"x{index}" for index in range(self.states)]

    @property
    def columns(self) -> list[str]:
        return ["t", *self.state_names, *(["u"] if self.driven else [])]

    def spec(self, domain: str = "matrix") -> str:
        inputs = "input u\n" if self.driven else ""
        targets = ", ".join(f"{name}'" for name in self.state_names)
        return f"time t\nstate {', '.join(self.state_names)}\n{inputs}flow {targets} in {domain}\n"


class Solution:
    """z' = rate·z + push + gain·sin(DRIVE·s), where s is the time in typical visits."""

    def __init__(self, ring: Ring) -> None:
        rng = np.random.default_rng(0)
        self.ring, self.real = ring, 2 - ring.states % 2
        count = self.real + (ring.states - self.real) // 2
        turning = np.maximum(np.arange(count) - self.real + 1, 0) * 1.7
        self.rate = -rng.uniform(0.6, 1.2, (ring.modes, count)) + 1j * turning
        self.side = np.where(np.arange(ring.modes) % 2 == 0, 1.0, -1.0)
        self.rest = (self.side[:, None] * rng.uniform(2.0, 3.0, (ring.modes, count))).astype(np.complex128)
        self.gain = rng.uniform(0.1, 0.3, count) * ring.driven
        self.threshold = self.side * rng.uniform(0.9, 1.1, ring.modes)

    def steady(self, mode: int, times: Array) -> Phasors:
        rate, angle = self.rate[mode], DRIVE * times[:, None]
        forced = -self.gain * (rate * np.sin(angle) + DRIVE * np.cos(angle)) / (rate**2 + DRIVE**2)
        return np.asarray(self.rest[mode] + forced)

    def flow(self, mode: int, start: float, state: Phasors, times: Array) -> Phasors:
        transient = state - self.steady(mode, np.array([start]))[0]
        return np.asarray(self.steady(mode, times) + transient * np.exp(self.rate[mode] * (times[:, None] - start)))

    def switch(self, mode: int, start: float, state: Phasors) -> float:
        """When the first state reaches its threshold: a coarse look, then Newton's method."""
        times = start + np.linspace(0, LONGEST_VISIT, 40)
        beyond = self.side[mode] * (self.flow(mode, start, state, times)[:, 0].real - self.threshold[mode])
        time = float(times[np.flatnonzero(beyond > 0)[0]])
        for _ in range(4):
            value = self.flow(mode, start, state, np.array([time]))[0, 0]
            slope = self.rate[mode, 0] * (value - self.rest[mode, 0]) + self.gain[0] * np.sin(DRIVE * time)
            time -= float((value.real - self.threshold[mode]) / slope.real)
        return time

    def visits(self, seed: int) -> Iterator[Array]:
        """The rows of one trace, a visit at a time."""
        ring, rng = self.ring, np.random.default_rng(seed)
        state = rng.uniform(-0.8, 0.8, len(self.gain)).astype(np.complex128)
        mode, start, first = seed % ring.modes, 0.0, 0
        while first < ring.rows:
            end = self.switch(mode, start, state)
            rows = np.arange(first, min(int(end * ring.visit) + 1, ring.rows), dtype=np.float64)
            values = self.flow(mode, start, state, rows / ring.visit)
            inputs = [np.sin(DRIVE * rows / ring.visit)] if ring.driven else []
            yield np.column_stack([rows * PERIOD, values.real, values.imag[:, self.real :], *inputs])
            state = self.flow(mode, start, state, np.array([end]))[0]
            mode, start, first = (mode + 1) % ring.modes, end, first + len(rows)


def noisy(ring: Ring, seed: int, blocks: Iterable[Array]) -> Iterator[Array]:
    """Adds noise to the states, scaled by their spread over the first visits."""
    states, rng = slice(1, 1 + ring.states), np.random.default_rng([seed, 1])
    sample = Solution(Ring(20 * ring.visit, ring.states, ring.modes, ring.visit, driven=ring.driven)).visits(0)
    size = ring.noise * np.vstack(list(sample))[:, states].std(axis=0)
    for block in blocks:
        block[:, states] += size * rng.standard_normal((len(block), ring.states))
        yield block


def write_table(path: Path, columns: list[str], blocks: Iterable[Array]) -> None:
    line = ",".join(["%.12g"] * len(columns)) + "\n"
    with path.open("w") as file:
        file.write(",".join(columns) + "\n")
        for block in blocks:
            file.write((line * len(block) % tuple(block.ravel().tolist())).replace("nan", ""))


def write(ring: Ring, folder: Path) -> list[Path]:
    paths = [folder / f"trace{seed}.csv" for seed in range(ring.traces)]
    solution = Solution(ring)
    for seed, path in enumerate(paths):
        blocks = solution.visits(seed)
        write_table(path, ring.columns, noisy(ring, seed, blocks) if ring.noise else blocks)
    return paths


def write_piecewise_linear(path: Path, rows: int) -> None:
    """A static map of three pieces, like the paper's first example."""
    x = np.linspace(0.01, 6.0, rows)
    y = np.interp(x, [0.0, 2.0, 4.0, 6.0], [0.0, 2.0, 1.0, 5.0])
    write_table(path, ["x", "y"], [np.column_stack([x, y])])
