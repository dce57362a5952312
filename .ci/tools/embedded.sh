# shellcheck shell=bash
# Installs what the tests of the Rust, C, FMU and dot exports need. Sourced by .ci/run.

if ! command -v arm-none-eabi-gcc >/dev/null || ! command -v dot >/dev/null || [ ! -e /usr/include/newlib/math.h ]; then
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends gcc-arm-none-eabi libnewlib-dev graphviz
fi

export FMPY_PYTHON="$TOOLS/fmpy/bin/python"
if ! "$FMPY_PYTHON" -c 'import fmpy' 2>/dev/null; then
    python3 -m venv "$TOOLS/fmpy"
    "$TOOLS/fmpy/bin/pip" install --quiet 'fmpy==0.3.32'
fi

# Where rustup has no target for the Cortex-M4, `core` is built from its source. Nothing is linked, so an empty crate
# stands in for the compiler's built-in functions.
build_cortex_m4_core() (
    target=thumbv7em-none-eabihf
    libraries="$CORTEX_M4_SYSROOT/lib/rustlib/$target/lib"
    [ -e "$libraries/libcompiler_builtins.rlib" ] && return
    mkdir -p "$libraries"
    micromamba create --yes --quiet --no-deps --prefix "$CORTEX_M4_SYSROOT/source" --channel conda-forge "rust-src=$1"
    export RUSTC_BOOTSTRAP=1
    flags=(--crate-type rlib --target "$target" --cap-lints allow --out-dir "$libraries")
    rustc "${flags[@]}" --edition 2024 --crate-name core "$CORTEX_M4_SYSROOT/source/lib/rustlib/src/rust/library/core/src/lib.rs"
    echo '#![feature(compiler_builtins)] #![compiler_builtins] #![no_std]' |
        rustc "${flags[@]}" --crate-name compiler_builtins --sysroot "$CORTEX_M4_SYSROOT" -
)

CORTEX_M4_SYSROOT=$(rustc --print sysroot)
if [ ! -d "$CORTEX_M4_SYSROOT/lib/rustlib/thumbv7em-none-eabihf" ]; then
    rust_version=$(rustc --version | cut -d' ' -f2)
    CORTEX_M4_SYSROOT="$TOOLS/cortex-m4-$rust_version"
    build_cortex_m4_core "$rust_version"
fi
export CORTEX_M4_SYSROOT
