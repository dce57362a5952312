"""Validates and simulates the FMUs that a JSON file lists, and prints a line for each."""

import json
import math
import sys
from itertools import pairwise
from pathlib import Path
from typing import Any

from fmpy import (  # type: ignore[import-not-found, import-untyped, unused-ignore]
    extract,
    instantiate_fmu,
    read_model_description,
    simulate_fmu,
)
from fmpy.validation import validate_fmu  # type: ignore[import-not-found, import-untyped, unused-ignore]

Case = dict[str, Any]
Rows = dict[int, list[float]]
TOLERANCE = 1e-6
LOCATION = 0


def derivatives(cubic: list[float], elapsed: float) -> list[float]:
    """The value and the first three derivatives of a cubic."""
    return [sum(math.perm(n, k) * cubic[n] * elapsed ** (n - k) for n in range(k, 4)) for k in range(4)]


def run(case: Case, stride: int, parts: int) -> Rows:
    """The location and the signals at every `stride`-th row, reached in `parts` steps of uneven length."""
    description = read_model_description(case["file"])
    references = {variable.name: variable.valueReference for variable in description.modelVariables}
    inputs = [variable.valueReference for variable in description.modelVariables if variable.causality == "input"]
    signals = [references.get(each["name"] + "_2", references.get(each["name"])) for each in case["signals"]]
    folder = Path(f"{case['file']}.{stride}.{parts}").resolve()
    unit = instantiate_fmu(extract(case["file"], folder), description, "CoSimulation")

    def give(row: int, elapsed: float) -> None:
        for reference, curves in zip(inputs, case["inputs"], strict=True):
            value, *slopes = derivatives(curves[row], elapsed)
            unit.setReal([reference], [value])
            if description.coSimulation.canInterpolateInputs:
                unit.setRealInputDerivatives([reference] * 3, [1, 2, 3], slopes)

    time, rows = case["time"], {}
    unit.setupExperiment(startTime=time[0])
    unit.enterInitializationMode()
    unit.exitInitializationMode()
    for row, after in pairwise(range(0, len(time), stride)):
        marks = [(time[after] - time[row]) * (part / parts) ** 2 for part in range(parts + 1)]
        for begin, end in pairwise(marks):
            give(row, begin)
            unit.doStep(time[row] + begin, end - begin)
        give(after, 0.0)
        rows[after] = unit.getInteger([LOCATION]) + unit.getReal(signals)
    unit.terminate()
    unit.freeInstance()
    return rows


def error(case: Case, rows: Rows) -> float:
    """The largest difference from the expected run, over each signal's range."""
    assert all(cells[0] == case["locations"][row] for row, cells in rows.items()), f"{case['file']}: wrong location"
    return max(
        math.fabs(cells[column] - samples[row]) / float(max(samples) - min(samples))
        for column, samples in enumerate((each["samples"] for each in case["signals"]), 1)
        for row, cells in rows.items()
    )


def check_start_values() -> None:
    """A ball that is dropped from another height, through FMPy's own loop."""
    result = simulate_fmu("ball.fmu", stop_time=0.5, output_interval=0.25, start_values={"h": 5.0, "h_d1": 1.0})
    assert math.isclose(result["h"][-1], 5.0 + 0.5 - 9.81 / 8), result


def main() -> None:
    for case in json.loads(Path(sys.argv[1]).read_text()):
        problems = validate_fmu(case["file"])
        assert not problems, f"{case['file']}: {problems}"
        assert len(simulate_fmu(case["file"])) > 1
        # A step can pass over rows only if no input changes at them.
        steps = [(1, 1), (1, 7)] + ([] if case["inputs"] else [(13, 1), (9, 4)])
        worst = max(error(case, run(case, stride, parts)) for stride, parts in steps)
        assert worst <= TOLERANCE, f"{case['file']} is off by {worst}"
        print(f"{case['file']} {worst:.1e}")
    check_start_values()


if __name__ == "__main__":
    main()
