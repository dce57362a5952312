"""Runs one Python peer, and prints the wall and CPU seconds of its work alone: no start-up and no imports."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import polars


class Line:
    """The regressor for HyDRA, and its model: NumPy's least squares on the whole window, which HyDRA hands over."""

    def learn_incremental(self, inputs: Any, outputs: Any) -> Self:
        x, y = inputs.collect()["x"].to_numpy(), outputs.collect()["y"].to_numpy()
        self.offset, self.slope = np.linalg.lstsq(np.column_stack([np.ones_like(x), x]), y)[0]
        return self

    def predict(self, inputs: Any) -> Any:
        return polars.LazyFrame({"y": self.offset + self.slope * inputs["x"].to_numpy()})


def read(path: str) -> Callable[[], int]:
    """Polars' read of a CSV file. The result is its rows."""
    return lambda: int(polars.read_csv(path).height)


def hydra(path: str, tolerance: str) -> Callable[[], int]:
    """Flowcean's HyDRA with least squares, at its default window and step. The result is its flows."""
    from flowcean.hybrid.hydra import HyDRALearner

    table = polars.read_csv(path).lazy()
    learner = HyDRALearner(Line, float(tolerance))
    return lambda: len(learner.learn(table.select("x"), table.select("y")).flow_models)


def main() -> None:
    peers: dict[str, Callable[..., Callable[[], int]]] = {"polars": read, "hydra": hydra}
    work = peers[sys.argv[1]](*sys.argv[2:])
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    print(json.dumps([time.perf_counter() - wall, time.process_time() - cpu, result]))


if __name__ == "__main__":
    main()
