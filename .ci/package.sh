#!/usr/bin/env bash
# Installs the command from `cargo package`'s crate, outside the checkout, and runs the main job with it.
# With --git it installs the last commit from a git URL instead.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

if [ "${1:-}" = --git ]; then
    source=(--git "file://$checkout" --rev "$(git rev-parse HEAD)" modeforge)
else
    cargo package --quiet --locked --no-verify --allow-dirty --target-dir "$scratch"
    mkdir "$scratch/crate"
    tar -xzf "$scratch"/package/*.crate -C "$scratch/crate" --strip-components 1
    source=(--path "$scratch/crate")
fi

# The dependencies are those that the tests have built, and the package itself is not optimised, so this is quick.
# Cargo moves the program out of the target folder, and the next build links it there again.
cd "$scratch"
CARGO_INCREMENTAL=0 cargo install --quiet --locked --debug --config profile.dev.package.modeforge.opt-level=0 \
    --target-dir "$target" --root "$scratch" "${source[@]}"

cp "$checkout"/examples/thermostat/* .
bin/modeforge learn --quiet --spec spec.phi morning.csv evening.csv -o model.json
bin/modeforge simulate model.json --scenario morning.csv --warmup 20 -o run.csv
bin/modeforge check --quiet model.json morning.csv evening.csv
bin/modeforge report --quiet model.json morning.csv -o report.html
for export in spaceex:room.xml modelica:Room.mo rust:room.rs c:room.c fmu:room.fmu dot:room.dot; do
    bin/modeforge export --quiet model.json --to "${export%:*}" -o "${export#*:}"
done
bin/modeforge import --quiet Room.mo -o imported.json
bin/modeforge check --quiet imported.json morning.csv
echo "The installed command runs the main job."
