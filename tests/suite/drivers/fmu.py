"""Validates and simulates the FMUs that a JSON file lists, and prints a line for each."""

import json
import math
import os
import sys
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

from fmpy import (  # type: ignore[import-not-found, import-untyped, unused-ignore]
    extract,
    instantiate_fmu,
    read_model_description,
    simulate_fmu,
)
from fmpy.build import build_platform_binary  # type: ignore[import-not-found, import-untyped, unused-ignore]
from fmpy.fmi1 import FMICallException  # type: ignore[import-not-found, import-untyped, unused-ignore]
from fmpy.validation import validate_fmu  # type: ignore[import-not-found, import-untyped, unused-ignore]

Case = dict[str, Any]
Rows = dict[int, list[float]]
TOLERANCE = 1e-6
LOCATION = 0
DATE = 1.7e9


def derivatives(cubic: list[float], elapsed: float) -> list[float]:
    """The value and the first three derivatives of a cubic."""
    return [sum(math.perm(n, k) * cubic[n] * elapsed ** (n - k) for n in range(k, 4)) for k in range(4)]


def run(case: Case, stride: int, parts: int, start: float = 0.0) -> Rows:
    """The location and the signals at every `stride`-th row, reached in `parts` steps of uneven length."""
    description = read_model_description(case["file"])
    references = {variable.name: variable.valueReference for variable in description.modelVariables}
    inputs = [variable.valueReference for variable in description.modelVariables if variable.causality == "input"]
    signals = [references.get(each["name"] + "_2", references.get(each["name"])) for each in case["signals"]]
    folder = Path(f"{case['file']}.{stride}.{parts}.{start}").resolve()
    unit = instantiate_fmu(extract(case["file"], folder), description, "CoSimulation")

    def give(row: int, elapsed: float) -> None:
        for reference, curves in zip(inputs, case["inputs"], strict=True):
            value, *slopes = derivatives(curves[row], elapsed)
            unit.setReal([reference], [value])
            if description.coSimulation.canInterpolateInputs:
                unit.setRealInputDerivatives([reference] * 3, [1, 2, 3], slopes)

    time, rows = [start + each for each in case["time"]], {}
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


def check_parameters() -> None:
    """A pipe with another lag than the one that its affine step was worked out for."""
    variables = {variable.name: variable for variable in read_model_description("pipe.fmu").modelVariables}
    assert (variables["lag"].causality, variables["transport"].variability) == ("parameter", "constant")
    result = simulate_fmu("pipe.fmu", stop_time=8.0, output=["outlet", "transport"], start_values={"lag": 8.0})
    assert math.isclose(result["outlet"][-1], 23.0 - 3.0 / math.e, rel_tol=1e-7), result
    assert result["transport"][-1] == 3.7


def check_start_time() -> None:
    """A model that starts at the time 100, when its guard on the time already holds."""
    result = simulate_fmu("late.fmu")
    assert result["time"][0] == 100.0 and math.isclose(result["time"][-1], 109.9), result
    assert math.isclose(result["count"][-1], 4.86), result


def fails(call: Callable[[], object]) -> bool:
    try:
        call()
    except FMICallException:
        return True
    return False


def check_refusals() -> None:
    """Each error is logged in a category that the description declares."""
    description, logged = read_model_description("pipe.fmu"), []
    references = {variable.name: variable.valueReference for variable in description.modelVariables}
    folder = extract("pipe.fmu", Path("refusals").resolve())
    unit = instantiate_fmu(folder, description, "CoSimulation", logger=lambda *words: logged.append(words[3:]))
    unit.setDebugLogging(True, ["logStatusError"])
    unit.setupExperiment(startTime=0.0, stopTime=1.0)
    unit.enterInitializationMode()
    unit.exitInitializationMode()
    unit.doStep(0.0, 1.0)
    assert fails(lambda: unit.doStep(1.0, 0.5)) and b"stop time" in logged[-1][1]
    assert fails(lambda: unit.doStep(1.0, -0.5))
    assert fails(lambda: unit.setReal([references["transport"]], [1.0]))
    assert fails(lambda: unit.setReal([references["lag"]], [math.nan]))
    unit.reset()
    for step in range(10_000):
        unit.setReal([references["valve"]], [step])
        if fails(lambda now=1e-4 * step: unit.doStep(now, 1e-4)):  # type: ignore[misc]
            break
    assert b"too often for the dead time" in logged[-1][1]
    assert {words[0].decode() for words in logged} == {category.name for category in description.logCategories}


def check_source() -> None:
    """FMPy builds a binary from the source, with its own header."""
    folder = Path(extract("ball.fmu", Path("rebuilt").resolve()))
    for binary in folder.glob("binaries/*/*"):
        binary.unlink()
    os.environ["PATH"] += f"{os.pathsep}{Path(sys.executable).parent}"
    with open(os.devnull, "w") as nowhere:
        shown = os.dup(1)
        os.dup2(nowhere.fileno(), 1)
        build_platform_binary(folder)
        os.dup2(shown, 1)
    assert math.isclose(simulate_fmu(str(folder), stop_time=0.5)["h"][-1], 1.3 - 9.81 / 8)


def main() -> None:
    for case in json.loads(Path(sys.argv[1]).read_text()):
        problems = validate_fmu(case["file"])
        assert not problems, f"{case['file']}: {problems}"
        assert len(simulate_fmu(case["file"])) > 1
        # A step can pass over rows only if no input changes at them.
        steps = [(1, 1), (1, 7)] + ([] if case["inputs"] else [(13, 1), (9, 4)])
        worst = max(error(case, run(case, stride, parts)) for stride, parts in steps)
        assert worst <= TOLERANCE, f"{case['file']} is off by {worst}"
        if case["is_ticked"] and not case["reads_time"]:
            # A date has only seven digits after its point.
            assert error(case, run(case, 1, 1, DATE)) <= 1e-4, f"{case['file']} is off at a date"
        print(f"{case['file']} {worst:.1e}", flush=True)
    for check in (check_start_values, check_parameters, check_start_time, check_refusals, check_source):
        check()


if __name__ == "__main__":
    main()
