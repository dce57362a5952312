# shellcheck shell=bash
# The linter and the type checker for the Python scripts, and the library whose types the benchmarks use.
export PYTHON_TOOLS="$TOOLS/python/bin"
if [ ! -x "$PYTHON_TOOLS/mypy" ]; then
    python3 -m venv "$TOOLS/python"
    "$PYTHON_TOOLS/pip" install --quiet "ruff==0.17.8" "mypy==2.5.0" numpy
fi
