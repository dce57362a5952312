//! The command as users and scripts run it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use modeforge::{Automaton, Trace};

use crate::checking::altered;
use crate::systems::{self, System};

/// A scratch folder to run the command in.
pub struct Folder(tempfile::TempDir);

/// What a command left behind.
pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With `model.json`, the full `trace.csv` and `scenario.csv`.
    pub fn of(system: &System) -> Self {
        let folder = Self::new();
        folder.write("model.json", system.automaton.to_json());
        folder.write("trace.csv", csv(&system.automaton, &system.truth));
        folder.write("scenario.csv", csv(&system.automaton, &system.scenario));
        folder
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::write(&path, contents).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path().join(name)).unwrap()
    }

    /// The command with these arguments, which spaces separate.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_modeforge"));
        command.current_dir(self.path()).args(arguments.split(' '));
        command
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        finish(&mut self.command(arguments))
    }

    /// The standard output of a command that must succeed.
    pub fn output(&self, arguments: &str) -> String {
        let outcome = self.run(arguments);
        assert_eq!(outcome.status, 0, "{arguments}: {}{}", outcome.stdout, outcome.stderr);
        outcome.stdout
    }

    /// The message of a command that must fail.
    pub fn error(&self, arguments: &str) -> String {
        let outcome = self.run(arguments);
        assert_eq!((outcome.status, outcome.stdout.as_str()), (2, ""), "{arguments}: {}", outcome.stderr);
        outcome.stderr
    }
}

pub fn finish(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
    Outcome { status: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// A trace as a file.
pub fn csv(automaton: &Automaton, trace: &Trace) -> String {
    let signals: Vec<_> = automaton.variables.iter().filter_map(|(id, v)| Some((id, v.column.as_ref()?))).collect();
    let names = signals.iter().map(|(_, name)| format!(",\"{}\"", name.replace('"', "\"\"")));
    let mut text = format!("t{}\n", names.collect::<String>());
    for (row, time) in trace.time().iter().enumerate() {
        let cells = signals.iter().map(|(id, _)| format!(",{}", trace.column(*id)[row]).replace("NaN", ""));
        text += &format!("{time}{}\n", cells.collect::<String>());
    }
    text
}

#[test]
fn simulate_writes_every_number_exactly_to_a_file_or_standard_output() {
    let system = systems::thermostat();
    let folder = Folder::of(&system);
    assert_eq!(folder.output("simulate model.json --scenario scenario.csv -o run.csv"), "");
    let written = folder.read("run.csv");
    for arguments in ["scenario.csv", "scenario.csv -o /dev/stdout", "trace.csv --warmup 20"] {
        assert_eq!(folder.output(&format!("simulate model.json --scenario {arguments}")), written);
    }
    let run = modeforge::simulate::simulate(&system.automaton, &system.scenario, None).unwrap();
    let temps = written.lines().skip(1).map(|line| line.split(',').nth(1).unwrap().parse::<f64>().unwrap());
    assert!(written.starts_with("t,temp,mode\n0,17,heating\n0.5,"), "{written}");
    assert_eq!(temps.collect::<Vec<_>>(), run.trace.column(system.automaton.variables.predicted()[0]));
}

#[test]
fn a_run_keeps_the_times_and_the_order_of_its_scenario() {
    let mut parts = systems::sampled().automaton.into_definition();
    parts.layout.runs = Some(modeforge::trace::Runs::By("trial".into()));
    let folder = Folder::new();
    folder.write("model.json", Automaton::new(parts).unwrap().to_json());
    let stamps = ["2024-01-02T10:00:00.000000001+01:00", "2024-01-02T10:00:00.050000002+01:00"];
    let [first, second] = stamps;
    folder.write("s.csv", format!("stamp,trial,x\n{first},a,12\n{first},\"b,c\",13\n{second},a,\n{second},\"b,c\"\n"));
    let run = folder.output("simulate model.json --scenario s.csv");
    let lines: Vec<_> = run.lines().collect();
    assert_eq!(lines[..3], ["stamp,x,trial,mode", &format!("{first},12,a,on"), &format!("{first},13,\"b,c\",on")]);
    assert!(
        lines[3].starts_with(&format!("{second},12.329")) && lines[4].starts_with(&format!("{second},13.354")),
        "{run}"
    );
}

#[test]
fn an_error_leaves_outputs_untouched_and_inputs_are_never_outputs() {
    let folder = Folder::of(&systems::sampled());
    folder.write("run.csv", "old");
    folder.write("bad.csv", "t,x\n0,1\n1,oops\n");
    let error = folder.error("simulate model.json --scenario bad.csv -o run.csv");
    assert_eq!(error, "error: bad.csv:3: `oops` in column `x` is not a number\n");
    for (output, message) in [("./trace.csv", "also an input"), ("no/run.csv", "cannot write"), (".", "a folder")] {
        assert!(folder.error(&format!("simulate model.json --scenario trace.csv -o {output}")).contains(message));
    }
    assert!(folder.error("show missing.json --json").starts_with("{\"error\":\"missing.json: "));
    assert_eq!((folder.read("run.csv").as_str(), fs::read_dir(folder.path()).unwrap().count()), ("old", 5));
}

#[cfg(unix)]
#[test]
fn a_replaced_output_keeps_its_link_and_its_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = Folder::of(&systems::sampled());
    let real = folder.write("real.csv", "old");
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    symlink("real.csv", folder.path().join("link.csv")).unwrap();
    folder.output("simulate model.json --scenario scenario.csv -o link.csv");
    assert!(folder.read("real.csv").starts_with("t,x,mode\n"));
    assert_eq!(fs::metadata(real).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_closed_pipe_is_no_error() {
    let folder = Folder::of(&systems::thermostat());
    for arguments in ["simulate model.json --scenario scenario.csv", "show model.json", "completions bash"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let outcome = finish(folder.command(arguments).stdout(writer));
        assert_eq!((outcome.status, outcome.stderr.as_str()), (0, ""), "{arguments}");
    }
}

#[test]
fn check_tells_of_a_deviation_while_the_stream_is_open_and_exits_with_1() {
    let system = systems::thermostat();
    let folder = Folder::of(&system);
    assert!(folder.output("check model.json trace.csv").ends_with("No deviation in 600 rows.\n"));
    let text = csv(&system.automaton, &altered(&system, |_, row, x| if row < 500 { x } else { 30.0 }));
    folder.write("faulty.csv", &text);
    let quiet = folder.run("check model.json faulty.csv --quiet");
    assert_eq!((quiet.status, quiet.stdout.as_str()), (1, ""));

    let mut command = folder.command("check model.json - --tolerance temp=0.01 --json");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    text.split_inclusive('\n').for_each(|line| stdin.write_all(line.as_bytes()).unwrap());
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut next = || serde_json::from_str::<serde_json::Value>(&lines.next().unwrap().unwrap()).unwrap();
    assert_eq!(next()["began"]["first_row"], 500);
    drop(stdin);
    assert_eq!(next()["ended"]["last_row"], 599);
    assert_eq!(next()["deviations"][0]["cause"], "unexplained");
    assert_eq!(child.wait().unwrap().code(), Some(1));
}

/// Three runs of the heater in one file, the second of which begins beyond the rows that the head is found from.
fn many_runs() -> String {
    let system = systems::sampled();
    let text = csv(&system.automaton, &system.truth);
    let runs = ["a", "b", "c"].map(|id| text.lines().skip(1).map(|line| format!("{id},{line}\n")).collect::<String>());
    format!("trial,t,x\n{}", runs.concat())
}

#[test]
fn segments_count_the_rows_of_a_file_of_many_runs() {
    let folder = Folder::new();
    folder.write("a,b.csv", many_runs());
    folder.output("learn a,b.csv -o model.json --segments segments.csv");
    let segments = folder.read("segments.csv");
    assert!(segments.starts_with("trace,first_row,last_row,mode,location,run\n\"a,b.csv\",0,"), "{segments}");
    let last = segments.lines().last().unwrap();
    assert!(segments.contains("\"a,b.csv\",300,") && last.contains(",899,") && last.ends_with(",c"), "{segments}");
    assert!(folder.output("init a,b.csv").contains("runs by \"trial\"\n"));
}

#[test]
fn learn_and_report_give_the_same_bytes_from_a_pipe_and_at_any_thread_count() {
    let folder = Folder::of(&systems::sampled());
    let piped = |arguments: &str, threads: &str| {
        let stdin = fs::File::open(folder.path().join("trace.csv")).unwrap();
        finish(folder.command(arguments).stdin(stdin).env("RAYON_NUM_THREADS", threads))
    };
    let (one, many) = (piped("learn -", "1"), piped("learn trace.csv --json", "5"));
    assert_eq!(Automaton::from_json(&one.stdout, "stdout").unwrap().modes.len(), 2);
    assert_eq!(one.stdout, many.stdout);
    assert_eq!(serde_json::from_str::<serde_json::Value>(&many.stderr).unwrap()["rows"], 300);
    let report = |threads| piped("report model.json - scenario.csv", threads).stdout;
    assert!(report("1").contains("</html>") && report("1") == report("5"));
}

#[test]
fn no_result_is_written_if_one_cannot_be() {
    let folder = Folder::of(&systems::sampled());
    let before = folder.read("model.json");
    assert!(folder.error("learn trace.csv -o model.json --segments model.json").contains("two outputs"));
    if Path::new("/dev/full").exists() {
        assert!(folder.error("learn trace.csv -o model.json --segments /dev/full").contains("No space left"));
    }
    assert_eq!((folder.read("model.json"), fs::read_dir(folder.path()).unwrap().count()), (before, 3));
}

#[test]
fn init_tells_states_from_inputs_and_takes_the_line_that_settles_a_file() {
    let folder = Folder::new();
    let rows = (0..40).map(|k| format!("{k}\t{0},250\t{0},250\t{1}\t7\t{2}\n", k + 1, k / 20 == 0, k * k));
    folder.write("log.tsv", format!("time\tHöhe (m)\tcopy\tvalve\tgain\tu1\n{}", rows.collect::<String>()));
    assert!(folder.error("init log.tsv").ends_with("to the spec\nGive `init` such a line with --line.\n"));
    let spec = finish(folder.command("init log.tsv --line").arg("decimal comma")).stdout;
    let statements: Vec<_> = spec.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    let expected = ["decimal comma", "time time", "state Höhe = \"Höhe (m)\"", "input valve held", "input u1"];
    assert_eq!(statements[..5], expected);
    assert!(spec.contains("# state copy  # the same as Höhe\n") && spec.contains("# input gain  # never changes\n"));
}

#[test]
fn the_spec_of_init_is_enough_to_find_a_second_order() {
    let folder = Folder::of(&systems::ball());
    folder.output("init trace.csv -o roles.phi");
    assert!(folder.output("learn --spec roles.phi trace.csv -o found.json").contains("h'' = -9.81"));
}
