//! What survives a full disk, a kill, a cap on memory and a new version of the program.

use crate::commands::Folder;

/// The run of the saved model, from its closed-form solution: it bounces, is lifted and falls again.
const SAVED_RUN: &str = include_str!("../fixtures/model-v1-run.csv");

fn saved_model() -> Folder {
    let folder = Folder::new();
    folder.write("model.json", include_str!("../fixtures/model-v1.json"));
    let cells = SAVED_RUN.lines().skip(1).map(|line| line.split(',').collect::<Vec<_>>());
    let rows: String = cells.map(|row| format!("{},,{}\n", row[0], row[2])).collect();
    folder.write("scenario.csv", format!("t,Height (m),thrust\n{rows}"));
    folder
}

#[test]
fn a_version_1_model_simulates_as_it_did() {
    let heights = |run: &str| -> Vec<f64> {
        run.lines().skip(1).map(|line| line.split(',').nth(1).unwrap().parse().unwrap()).collect()
    };
    let run = saved_model().output("simulate model.json --scenario scenario.csv");
    let (found, expected) = (heights(&run), heights(SAVED_RUN));
    assert_eq!(found.len(), expected.len());
    assert!(found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-7), "{run}");
}

#[test]
fn models_of_the_first_release_run_as_they_ran_in_it() {
    let fixtures = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    for timing in ["sampled", "discrete"] {
        let saved = |end: &str| std::fs::read_to_string(fixtures.join(format!("{timing}-v1{end}"))).unwrap();
        let folder = Folder::new();
        folder.write("model.json", saved(".json"));
        folder.write("scenario.csv", saved("-scenario.csv"));
        let (run, expected) = (folder.output("simulate model.json --scenario scenario.csv"), saved("-run.csv"));
        assert_eq!(run.lines().count(), expected.lines().count());
        for (found, expected) in run.split([',', '\n']).zip(expected.split([',', '\n'])) {
            let gap = found.parse::<f64>().ok().zip(expected.parse::<f64>().ok()).map(|(a, b)| (a - b).abs());
            assert!(gap.map_or(found == expected, |gap| gap < 1e-6), "{timing}: {found} is not {expected}");
        }
    }
}

#[cfg(target_os = "linux")]
mod capped {
    use std::fs::{self, File};
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    use super::*;
    use crate::commands::finish;

    /// Each writes more than the one block that `ulimit -f 1` allows.
    const WRITERS: [&str; 3] = [
        "simulate model.json --scenario scenario.csv -o old.xml",
        "export model.json --to fmu -o old.xml",
        "export model.json --to spaceex -o old.xml",
    ];

    /// The command in a shell that has run `setup`.
    fn after(setup: &str, arguments: &str, folder: &Folder) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{setup}; exec \"$0\" {arguments}"), env!("CARGO_BIN_EXE_modeforge")]);
        // Each thread reserves address space.
        shell.current_dir(folder.path()).env("RAYON_NUM_THREADS", "2");
        shell
    }

    fn with_old_outputs() -> Folder {
        let folder = saved_model();
        folder.write("old.xml", "old");
        folder.write("old.cfg", "old");
        folder
    }

    #[test]
    fn a_write_that_fails_midway_leaves_the_old_outputs_and_nothing_else() {
        let folder = with_old_outputs();
        for arguments in WRITERS {
            let outcome = finish(&mut after("trap '' XFSZ; ulimit -f 1", arguments, &folder));
            assert!(outcome.status == 2 && outcome.stderr.contains("too large"), "{arguments}: {}", outcome.stderr);
            assert_eq!([folder.read("old.xml"), folder.read("old.cfg")], ["old", "old"]);
            assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 4);
        }
    }

    /// Passing the limit on a file's size kills the process in the middle of a write, every time.
    #[test]
    fn a_kill_while_writing_leaves_the_old_outputs() {
        let folder = with_old_outputs();
        for arguments in WRITERS {
            let status = after("ulimit -c 0; ulimit -f 1", arguments, &folder).output().unwrap().status;
            // Whoever started the tests may ignore the signal, and then the write fails instead.
            assert!(status.signal().is_some() || status.code() == Some(2), "{arguments}: {status}");
            assert_eq!([folder.read("old.xml"), folder.read("old.cfg")], ["old", "old"]);
        }
    }

    #[test]
    fn input_past_a_limit_is_refused_within_500_mb() {
        let folder = saved_model();
        let list = |count: usize| (0..count).map(|index| format!("x{index}")).collect::<Vec<_>>().join(",");
        let flow = |terms: String| format!("state x\ninput {}\nflow x' in linear {{ {terms} }}", list(30));
        let nested = format!("{}x{}", "(".repeat(100_000), ")".repeat(100_000));
        folder.write("poly.phi", flow(format!("poly({}; 9)", list(30))));
        folder.write("nested.phi", flow(nested.clone()));
        folder.write("order.phi", format!("state x\nflow x{} in matrix", "'".repeat(5000)));
        folder.write("signals.phi", format!("state {}", list(5000)));
        folder.write("nested.mo", format!("model A Real x; equation der(x) = {nested}; end A;"));
        let sum = format!("{}x", "x+".repeat(5_000_000));
        folder.write("sum.mo", format!("model A Real x; equation der(x) = {sum}; end A;"));
        folder.write("sum.json", folder.read("model.json").replace("2.5*thrust", &sum));
        let component = |body: String| format!("<sspaceex><component id='a'>{body}</component></sspaceex>");
        folder.write("sum.xml", component(format!("<location id='1'><flow>x' == {sum}</flow></location>")));
        folder.write("locations.xml", component("<location/>".repeat(200_000)));
        folder.write("nested.xml", "<a>".repeat(100_000));
        folder.write("wide.csv", format!("{}\n{}0\n", list(100_001), "0,".repeat(100_000)));
        for name in ["huge", "huge.mo", "huge.xml"] {
            // Sparse, so it takes no room on the disk.
            File::create(folder.path().join(name)).unwrap().set_len(1 << 30).unwrap();
        }
        for (arguments, message) in [
            ("learn --spec poly.phi scenario.csv", "a domain may have 1000"),
            ("learn --spec nested.phi scenario.csv", "nested more than 64 deep"),
            ("learn --spec order.phi scenario.csv", "at most 6"),
            ("learn --spec signals.phi scenario.csv", "at most 256 signals"),
            ("learn --spec huge scenario.csv", "huge: it is too long: a spec may have"),
            ("learn wide.csv", "a file may have 100000 columns"),
            ("learn huge", "a line is longer than 4 MB"),
            ("show huge", "a model file may have"),
            ("import huge.mo", "a Modelica model may have"),
            ("import huge.xml", "a SpaceEx model may have"),
            ("import sum.mo", "a model may have 1000000 words and signs"),
            ("import sum.xml", "a formula may have 1048576 bytes"),
            ("show sum.json", "a formula may have 1048576 bytes"),
            ("import locations.xml", "at most 20000 locations"),
            ("import nested.mo", "nested more than 64 deep"),
            ("import nested.xml", "nested more than 64 deep"),
        ] {
            let outcome = finish(&mut after("ulimit -v 500000", arguments, &folder));
            assert!(outcome.status == 2 && outcome.stderr.contains(message), "{arguments}: {}", outcome.stderr);
        }
    }
}
