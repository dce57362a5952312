#!/usr/bin/env bash
# Fuzzes each parser: run.sh PROGRAM SECONDS [TARGET...]. PROGRAM is a built modeforge, which makes the seeds.
# It needs cargo-fuzz. A run goes on after a find, and leaves it in fuzz/artifacts.
set -euo pipefail
program=$(realpath "$1")
seconds=$2
shift 2
[ $# -gt 0 ] || set -- spec model modelica spaceex trace
cd "$(dirname "$0")"

seed() (
    mkdir -p corpus/{spec,model,modelica,spaceex,trace}
    cd corpus
    root=../..
    cp "$root"/tests/fixtures/*.json model
    cp "$root"/tests/models/*.mo modelica
    for model in "$root"/tests/models/*.{mo,xml}; do
        "$program" import --quiet "$model" -o "model/$(basename "$model").json"
    done
    for spec in "$root"/examples/*/spec.phi; do
        folder=$(dirname "$spec")
        name=$(basename "$folder")
        "$program" learn --quiet --spec "$spec" "$folder"/*.csv -o "model/$name.json" >/dev/null
        for trace in "$folder"/*.csv; do
            cat "$spec" <(printf '\f') <(head -12 "$trace") >"trace/$name-with-spec"
        done
    done
    for model in model/*.json; do
        name=$(basename "$model" .json)
        "$program" export --quiet "$model" --to modelica -o "modelica/Exported${name%.*}.mo"
        # SpaceEx can't express every model.
        "$program" export --quiet "$model" --to spaceex -o "spaceex/$name.xml" 2>/dev/null || true
    done
    cp "$root"/tests/models/*.{xml,cfg} spaceex
    for model in spaceex/*.xml; do
        cat "${model%.xml}.cfg" <(printf '\f') "$model" >"${model%.xml}"
        rm "$model" "${model%.xml}.cfg"
    done
    for trace in "$root"/examples/*/*.csv; do
        name=trace/$(basename "$trace" .csv)
        head -12 "$trace" >"$name"
        tr ',.' ';,' <"$name" | iconv -f UTF-8 -t UTF-16 >"$name-utf16"
        tr , '\t' <"$name" | gzip -n >"$name-gzip"
    done
    cp "$root"/tests/fixtures/*.parquet trace
    cat "$root"/examples/*/*.phi | csplit --quiet --prefix spec/example - '/^time/' '{*}'
    awk -v RS='"""' 'NR % 2 == 0 { print > ("spec/scorer" NR) }' "$root"/benches/score/systems.toml
)

[ -d corpus ] || seed
# The package forbids unsafe code, so a sanitizer would only slow it.
cargo fuzz build --sanitizer none --codegen-units 16 --target-dir target
host=$(rustc --print host-tuple)
for target in "$@"; do
    cat dictionaries/expression.dict "dictionaries/$target.dict" >"corpus/$target.dict"
    mkdir -p "artifacts/$target"
    # Hangs and blow-ups count as finds.
    RAYON_NUM_THREADS=1 "target/$host/release/$target" "corpus/$target" -artifact_prefix="artifacts/$target/" \
        -dict="corpus/$target.dict" -max_total_time="$seconds" -max_len=16384 -timeout=10 -rss_limit_mb=1024 \
        -fork=1 -ignore_crashes=1 -ignore_timeouts=1 -ignore_ooms=1 || true
done
! find artifacts -type f | grep .
