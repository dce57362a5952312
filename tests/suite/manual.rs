//! Runs the commands that the README, the docs and `--help` show.
#![cfg(unix)]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::commands::{Folder, finish};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn copy_into(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy_into(&entry.path(), &to.join(entry.file_name())),
            false => drop(fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
        }
    }
}

/// A folder with `examples/`, and with the tutorial's files and model, which the reference pages use.
fn workplace() -> Folder {
    let folder = Folder::new();
    copy_into(&Path::new(ROOT).join("examples"), &folder.path().join("examples"));
    copy_into(&Path::new(ROOT).join("examples/tutorial"), folder.path());
    folder.output("init sump.csv -o spec.phi");
    folder.output("learn --spec spec.phi sump.csv -o model.json");
    folder
}

/// The lines of a page's `sh` blocks that need nothing but the command and `rustc`.
fn commands(page: &str) -> Vec<String> {
    let blocks = page.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    let script = blocks.collect::<String>().replace("\\\n", " ").replace("cargo run --release --", "modeforge");
    let is_ours =
        |line: &&str| ["modeforge ", "cd examples", "cat ", "rustc ", "./"].iter().any(|s| line.starts_with(s));
    script.lines().filter(is_ours).filter_map(|line| line.split(" | dot ").next()).map(String::from).collect()
}

/// Runs lines in a shell, and gives what they print. Each must succeed, unless a comment says that it exits with 1.
fn run(lines: &[String], folder: &Folder) -> String {
    let program = Path::new(env!("CARGO_BIN_EXE_modeforge")).parent().unwrap();
    let path = format!("{}:{}", program.display(), std::env::var("PATH").unwrap());
    let checked = lines.iter().enumerate().map(|(index, line)| {
        format!("{line}\n[ $? = {} ] || exit {}\n", u8::from(line.ends_with("# exits with 1")), index + 1)
    });
    let mut shell = Command::new("sh");
    let outcome = finish(shell.arg("-c").arg(checked.collect::<String>()).current_dir(folder.path()).env("PATH", path));
    assert!(outcome.status == 0, "{}\n{}", lines[outcome.status as usize - 1], outcome.stderr);
    outcome.stdout
}

#[test]
fn the_commands_on_every_page_work() {
    let docs = fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let is_page = |path: &PathBuf| path.extension().is_some_and(|it| it == "md") && !path.ends_with("tutorial.md");
    let pages = docs.filter(is_page).chain([Path::new(ROOT).join("README.md")]);
    let scripts: Vec<_> = pages.filter_map(|page| fs::read_to_string(page).ok()).map(|page| commands(&page)).collect();
    assert!(scripts.iter().flatten().count() > 10);
    scripts.iter().filter(|lines| !lines.is_empty()).for_each(|lines| drop(run(lines, &workplace())));
}

#[test]
fn the_tutorial_gives_what_it_says() {
    let (page, folder) = (include_str!("../../docs/tutorial.md"), workplace());
    let printed = run(&commands(page), &folder);
    let shown = printed.clone() + &folder.read("examples/tutorial/spec.phi");
    for line in page.split("```text\n").skip(1).filter_map(|rest| rest.split("```").next()).flat_map(str::lines) {
        assert!(shown.contains(line), "{line}");
    }
    assert!(printed.contains("1 deviation in 600 rows") && printed.contains("T06:11:08 to "), "{printed}");
    assert_eq!(printed.matches("m in a minute").count(), 6);

    let model = modeforge::Automaton::read(folder.path().join("examples/tutorial/model.json")).unwrap();
    let thresholds = model.edges.iter().flat_map(|edge| edge.guard.inequalities()).map(|each| each.threshold);
    let coefficients = model.modes.iter().flat_map(|mode| mode.flow[0].value.terms()).map(|term| term.0);
    let mut numbers: Vec<_> = thresholds.chain(coefficients).map(|x| modeforge::expr::rounded(x, 2)).collect();
    numbers.sort_by(f64::total_cmp);
    assert_eq!(numbers, [-0.016, -0.004, 0.002, 0.002, 0.4, 1.2]);
}

#[test]
fn the_calibration_tutorial_gives_what_it_says() {
    let page = include_str!("../../docs/calibration.md");
    let printed = run(&commands(page), &workplace());
    for line in page.split("```text\n").skip(1).filter_map(|rest| rest.split("```").next()).flat_map(str::lines) {
        assert!(printed.contains(line), "{line}\n{printed}");
    }
}

#[test]
fn each_command_has_an_example_that_works() {
    let folder = workplace();
    fs::copy(folder.path().join("sump.csv"), folder.path().join("trace.csv")).unwrap();
    let overview = folder.output("--help");
    let names = overview.split("Commands:\n").nth(1).unwrap().lines().map_while(|line| line.split_whitespace().next());
    for name in names.filter(|name| *name != "help") {
        let help = folder.output(&format!("{name} --help"));
        let example = help.split("Example:\n").nth(1).unwrap_or_else(|| panic!("{name} has no example")).trim();
        assert!(example.starts_with(&format!("modeforge {name} ")), "{example}");
        run(&[example.to_owned()], &folder);
    }
}
