# Sourced by .ci/run. Installs OpenModelica's compiler, unless it is there, and puts omc on the path.
if [ ! -x "$TOOLS/omc/bin/omc" ]; then
    micromamba create --yes --quiet --prefix "$TOOLS/omc" --channel conda-forge omcompiler
fi
# The folder also holds a C compiler and many common programs, which must not hide the system's.
export PATH="$PATH:$TOOLS/omc/bin"
