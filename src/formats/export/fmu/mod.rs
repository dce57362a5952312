//! FMI 2.0 co-simulation units: the C export behind the standard's interface, in a zip file.

mod description;

use std::env::consts::{ARCH, DLL_EXTENSION, OS};
use std::io::{self, Cursor, Write};
use std::process::Command;

use serde::Serialize;
use zip::write::SimpleFileOptions;

use super::code::{Lowered, Settings};
use super::{File, Target, render};
use crate::expr::{Parameter, VarId};
use crate::model::{Role, Timing, Variables};
use crate::{Automaton, Result};

/// A check or a row this share of a period from a communication point lies at it. It only absorbs the rounding of the
/// caller's clock, so that results don't depend on the caller's steps.
const SLACK: f64 = 1e-6;
/// The standard's name for the category of errors, which is all that an FMU logs.
const LOG_CATEGORY: &str = "logStatusError";

#[derive(Serialize)]
struct Unit<'a> {
    model: &'a Lowered,
    source: String,
    guid: &'a str,
    slack: f64,
    /// Whether the model reads no clock and no past sample.
    timeless: bool,
    /// Whether reading a value may compute a row or take edges, which is done in a copy.
    looks_ahead: bool,
    log_category: &'a str,
    start_inputs: Vec<String>,
    /// The least and the greatest value of each parameter.
    bounds: Vec<[String; 2]>,
}

pub(super) fn export(automaton: &Automaton, stem: &str) -> Result<Vec<File>> {
    let mut model = Lowered::new(automaton, &Settings::unit(automaton, stem))?;
    model.set_constant("CHECK_SLACK", SLACK);
    let source = model.source()?;
    let guid = guid(&source);
    let start = |id: VarId| format!("{:?}", automaton.start.values[id.0]);
    let start_inputs = automaton.variables.inputs().into_iter().map(start).collect();
    let bounds = model.parameters.iter().map(|each| {
        let Parameter { value, low, high, .. } = each.parameter;
        if each.is_fixed { [value; 2] } else { [low, high] }.map(|x| format!("{:?}", x.clamp(f64::MIN, f64::MAX)))
    });
    let looks_ahead = automaton.timing == Timing::Discrete || automaton.variables.memory().is_empty();
    let unit = Unit {
        model: &model,
        source,
        guid: &guid,
        slack: SLACK,
        timeless: is_timeless(automaton),
        looks_ahead,
        log_category: LOG_CATEGORY,
        start_inputs,
        bounds: bounds.collect(),
    };
    let source = render(Target::Fmu, &[("unit", include_str!("../../../../templates/unit.c.jinja"))], unit)?;

    let assemble = || -> io::Result<File> {
        let name = &model.prefix;
        let mut entries = vec![("modelDescription.xml".to_owned(), description::write(automaton, &model, &guid)?)];
        let binary = platform().map(|platform| Ok::<_, io::Error>(compile(&source)?.map(|bytes| (platform, bytes))));
        let binary = binary.transpose()?.flatten();
        let note = binary
            .is_none()
            .then(|| "the FMU holds only sources, since no C compiler was found for a platform of FMI 2.0".to_owned());
        entries.push((format!("sources/{name}.c"), source.into_bytes()));
        entries.extend(binary.map(|(platform, bytes)| (format!("binaries/{platform}/{name}.{DLL_EXTENSION}"), bytes)));
        Ok(File { note, ..File::main(archive(&entries)?) })
    };
    assemble().map(|file| vec![file]).map_err(|fault| Target::Fmu.refusal(fault.to_string()))
}

fn is_timeless(automaton: &Automaton) -> bool {
    let flows = automaton.modes.iter().flat_map(|mode| &mode.flow).flat_map(|equation| equation.value.variables());
    let mut read = flows.chain(automaton.edges.iter().flat_map(|edge| edge.guard.variables()));
    automaton.variables.with_role(|role| matches!(role, Role::Past { .. } | Role::Delayed { .. })).is_empty()
        && read.all(|id| id > Variables::DWELL)
}

/// It ties a description to its binary, so a checksum of the source serves, and keeps exports repeatable.
fn guid(source: &str) -> String {
    let mut checksum = flate2::Crc::new();
    checksum.update(source.as_bytes());
    format!("{{{:08x}-0000-4000-8000-{:012x}}}", checksum.sum(), source.len())
}

/// The folder of this machine's binaries, if FMI 2.0 has one.
fn platform() -> Option<String> {
    let system = [("linux", "linux"), ("macos", "darwin"), ("windows", "win")].into_iter().find(|(os, _)| *os == OS)?.1;
    // The standard names no processor. Tools on Apple's take `darwin64` to be theirs.
    (ARCH.starts_with("x86") || OS == "macos").then(|| format!("{system}{}", usize::BITS))
}

/// A shared library from the compiler in `CC`, or else from `cc`. `None` if there is no `cc`.
fn compile(source: &str) -> io::Result<Option<Vec<u8>>> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("unit.c"), source)?;
    let chosen = std::env::var("CC").ok().filter(|command| !command.trim().is_empty());
    let command = chosen.as_deref().unwrap_or("cc");
    let mut words = command.split_whitespace();
    let flags = [
        "-std=c99",
        "-O2",
        "-ffp-contract=off",
        "-shared",
        "-fPIC",
        "-fvisibility=hidden",
        "-DFMI2_OVERRIDE_FUNCTION_PREFIX",
    ];
    let mut compiler = Command::new(words.next().unwrap_or(command));
    match compiler.args(words).args(flags).args(["unit.c", "-o", "unit.lib", "-lm"]).current_dir(&folder).output() {
        Err(fault) if fault.kind() == io::ErrorKind::NotFound && chosen.is_none() => Ok(None),
        Err(fault) => Err(io::Error::other(format!("cannot run the C compiler `{command}`: {fault}"))),
        Ok(output) if output.status.success() => std::fs::read(folder.path().join("unit.lib")).map(Some),
        Ok(output) => {
            let said = String::from_utf8_lossy(&output.stderr);
            Err(io::Error::other(format!("the C compiler `{command}` failed ({})\n{}", output.status, said.trim_end())))
        }
    }
}

fn archive(entries: &[(String, Vec<u8>)]) -> io::Result<Vec<u8>> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (path, bytes) in entries {
        zip.start_file(path, SimpleFileOptions::default().last_modified_time(zip::DateTime::DEFAULT))?;
        zip.write_all(bytes)?;
    }
    Ok(zip.finish()?.into_inner())
}
