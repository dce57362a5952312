//! The Rust, C, FMU and dot exports in the tools that they are made for. `.ci/tools/embedded.sh` installs those.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use modeforge::Automaton;
use modeforge::export::{Float, Options, Target, export};
use modeforge::expr::VarId;
use modeforge::model::Role;
use modeforge::trace::Cubic;
use serde_json::json;

use crate::generated::{
    Tracked, assert_repeats_simulate, every_system, output_of, robust_systems, shortcut_systems, source,
};
use crate::systems::{self, System};

const STRICT_C: [&str; 7] = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Wdouble-promotion", "-Werror"];
const CORTEX_M4: &str = "thumbv7em-none-eabihf";

fn tool(name: &str, folder: &Path) -> Command {
    let mut command = Command::new(name);
    command.current_dir(folder);
    command
}

fn write(folder: &Path, name: &str, contents: impl AsRef<[u8]>) {
    std::fs::write(folder.join(name), contents).unwrap();
}

#[test]
fn c_test_benches_repeat_simulate() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let double = every_system().into_iter().chain(shortcut_systems()).collect();
    for (each, float, tolerance) in [(double, Float::F64, 1e-6), (robust_systems(), Float::F32, 2e-3)] {
        for system in each {
            write(folder, "bench.c", source(&system, Target::C, float, true));
            output_of(tool("cc", folder).args(["bench.c", "-lm"]).args(if float == Float::F32 {
                &STRICT_C[..]
            } else {
                &[]
            }));
            assert_repeats_simulate(&system, &output_of(&mut Command::new(folder.join("a.out"))), tolerance);
        }
    }
}

#[test]
fn c_trackers_follow_and_predict() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    write(folder, "driver.c", include_str!("drivers/tracker.c"));
    for (tracked, float) in Tracked::all().iter().flat_map(|tracked| [(tracked, Float::F64), (tracked, Float::F32)]) {
        let automaton = &tracked.system.automaton;
        write(folder, "model.c", source(&tracked.system, Target::C, float, false));
        output_of(tool("cc", folder).args(["-c", "model.c", "-fsanitize=undefined", "-fno-sanitize-recover"]));
        let macros = [
            format!("-D{}_DECLARATIONS_ONLY", automaton.name.to_uppercase()),
            format!("-DNAMED(name)={}_##name", automaton.name),
            format!("-DGIVEN={}", automaton.variables.inputs().len()),
        ];
        output_of(tool("cc", folder).args(macros).args(["driver.c", "model.o", "-fsanitize=undefined", "-lm"]));
        tracked.assert_followed(&mut Command::new(folder.join("a.out")), folder);
    }
}

#[test]
fn c_compiles_for_cortex_m4() {
    let folder = tempfile::tempdir().unwrap();
    let processor = ["-Os", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"];
    for system in every_system() {
        write(folder.path(), "model.c", source(&system, Target::C, Float::F32, false));
        output_of(tool("arm-none-eabi-gcc", folder.path()).args(STRICT_C).args(processor).args(["-c", "model.c"]));
        let needed = output_of(tool("arm-none-eabi-nm", folder.path()).args(["-u", "model.o"]));
        assert!(!needed.contains("alloc") && !needed.contains("__aeabi_d"), "{}: {needed}", system.automaton.name);
    }
}

#[test]
fn rust_is_clean_and_compiles_for_cortex_m4_with_no_panic() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let mut root = String::from("//! Every model.\n#![no_std]\n");
    let mut files = Vec::new();
    for system in every_system() {
        for (float, suffix) in [(Float::F32, "single"), (Float::F64, "double")] {
            let name = format!("{}_{suffix}", system.automaton.name);
            write(folder, &format!("{name}.rs"), source(&system, Target::Rust, float, false));
            write(folder, &format!("{name}_bench.rs"), source(&system, Target::Rust, float, true));
            files.extend([format!("{name}.rs"), format!("{name}_bench.rs")]);
            root += &include_str!("drivers/firmware.rs").replace("MODEL", &name);
        }
    }
    write(folder, "lib.rs", root);
    write(folder, "Cargo.toml", include_str!("drivers/firmware.toml"));
    for edition in ["--edition=2021", "--edition=2024"] {
        output_of(tool("rustfmt", folder).args(["--check", edition]).args(&files));
    }
    let cargo = || {
        let mut cargo = tool("cargo", folder);
        cargo.env("CARGO_TARGET_DIR", folder.join("target"));
        cargo
    };
    output_of(cargo().args(["clippy", "--", "-Dwarnings", "-Dmissing-docs"]));

    let sysroot = std::env::var("CORTEX_M4_SYSROOT").expect("CORTEX_M4_SYSROOT names a sysroot with `core`");
    let build = ["rustc", "--release", "--target", CORTEX_M4, "--", "--emit=obj=models.o"];
    output_of(cargo().args(build).env("RUSTFLAGS", format!("--sysroot={sysroot}")));
    let symbols = output_of(tool("arm-none-eabi-nm", folder).args(["--demangle", "models.o"]));
    assert!(symbols.contains("use_model_single"), "{symbols}");
    let from_core: Vec<_> = symbols.lines().filter(|line| line.contains(" U ") && line.contains("core::")).collect();
    assert!(from_core.is_empty(), "{from_core:?}");
}

/// What `drivers/fmu.py` needs to repeat a system's run.
fn fmu_case(System { automaton, truth, states, .. }: &System) -> serde_json::Value {
    let (variables, time) = (&automaton.variables, truth.time());
    let curves = |id| {
        let held = variables[id].role == Role::Input { held: true };
        (0..truth.rows()).map(|row| Cubic::between(time, truth.column(id), row, held).0).collect::<Vec<_>>()
    };
    let samples = |id: VarId| states.iter().map(|state| state.values[id.0]).collect::<Vec<_>>();
    let signal = |id| json!({ "name": variables[id].name, "samples": samples(id) });
    json!({
        "file": format!("{}.fmu", automaton.name),
        "time": time,
        "reads_time": automaton.reads(modeforge::model::Variables::TIME),
        "is_ticked": automaton.timing != modeforge::model::Timing::Continuous,
        "inputs": variables.inputs().into_iter().map(curves).collect::<Vec<_>>(),
        "signals": variables.predicted().into_iter().map(signal).collect::<Vec<_>>(),
        "locations": states.iter().map(|state| state.location.0 + 1).collect::<Vec<_>>(),
    })
}

#[test]
fn fmpy_validates_and_simulates_every_fmu_at_any_step_size() {
    let (folder, each) = (tempfile::tempdir().unwrap(), every_system());
    let fmu = |system: &System| export(&system.automaton, Target::Fmu, &Options::default(), "unit").unwrap().remove(0);
    for system in &each {
        write(folder.path(), &format!("{}.fmu", system.automaton.name), fmu(system).bytes);
    }
    assert_eq!(fmu(&each[0]).bytes, std::fs::read(folder.path().join("ball.fmu")).unwrap());
    let mut late = systems::band().automaton.into_definition();
    late.start.values[0] = 100.0;
    let late = export(&Automaton::new(late).unwrap(), Target::Fmu, &Options::default(), "late").unwrap().remove(0);
    write(folder.path(), "late.fmu", late.bytes);
    write(folder.path(), "cases.json", json!(each.iter().map(fmu_case).collect::<Vec<_>>()).to_string());
    write(folder.path(), "driver.py", include_str!("drivers/fmu.py"));
    let python = std::env::var("FMPY_PYTHON").unwrap_or("python3".into());
    let printed = output_of(tool(&python, folder.path()).args(["driver.py", "cases.json"]));
    print!("{printed}");
    assert_eq!(printed.lines().count(), each.len());
}

#[test]
fn models_with_no_name_and_source_fmus_share_a_program() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    for (system, stems) in [(systems::thermostat(), ["room", "first"]), (systems::ball(), ["ball", "second"])] {
        let mut definition = system.automaton.into_definition();
        definition.name = "learned".into();
        let automaton = Automaton::new(definition).unwrap();
        let file = |target, stem| export(&automaton, target, &Options::default(), stem).unwrap().remove(0).bytes;
        write(folder, &format!("{}.c", stems[0]), file(Target::C, stems[0]));
        let mut unit = zip::ZipArchive::new(std::io::Cursor::new(file(Target::Fmu, stems[1]))).unwrap();
        unit.extract(folder).unwrap();
    }
    write(folder, "main.c", include_str!("drivers/two_models.c"));
    let sources = ["main.c", "room.c", "ball.c", "sources/first.c", "sources/second.c", "-lm"];
    output_of(tool("cc", folder).args(STRICT_C).args(sources));
    assert_eq!(output_of(&mut Command::new(folder.join("a.out"))), "1 -0.981 2.0 2.0\n");
}

#[test]
fn graphviz_draws_every_diagram_with_its_text_intact() {
    let (folder, mut drawn) = (tempfile::tempdir().unwrap(), String::new());
    for system in systems::all() {
        write(folder.path(), "model.dot", source(&system, Target::Dot, Float::F64, false));
        let svg = output_of(tool("dot", folder.path()).args(["-Tsvg", "model.dot"]));
        assert_eq!(svg.matches("class=\"edge\"").count(), system.automaton.edges.len() + 1);
        write!(drawn, "{svg}").unwrap();
    }
    for text in
        ["h &lt;= 0 and h&#39; &lt; 0", "&quot;x&quot; &lt;b&gt;&amp;amp;", "Room temp (°C), \\&quot;", "`double` \\n"]
    {
        assert!(drawn.contains(text), "{text}");
    }
}
