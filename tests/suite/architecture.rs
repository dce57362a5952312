//! Holds the modules to the layers that `docs/architecture.md` lists.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// What knows of other tools' formats, and the report. The learner may not use them, though they lie below it.
const TARGETS: [&str; 2] = ["formats", "report"];

/// The modules in the page's table under a heading, from the lowest up.
fn listed(heading: &str) -> Vec<&'static str> {
    let table = include_str!("../../docs/architecture.md").split("\n## ").find(|part| part.starts_with(heading));
    let first_cells = table.unwrap().lines().filter_map(|line| line.strip_prefix('|')?.split('|').next());
    first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect()
}

/// The code in a file or folder, without comments, unit tests and the re-exports that keep released names.
fn code(path: &Path) -> String {
    if path.is_dir() {
        let files = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
        return files.filter(|file| !file.ends_with("tests.rs")).map(|file| code(&file)).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let lines = text.split("\nmod tests {").next().unwrap().lines();
    lines
        .filter(|line| !line.trim_start().starts_with("//") && !line.starts_with("pub use crate::"))
        .flat_map(|line| [line, "\n"])
        .collect()
}

/// The first name of each path from `crate`. A type that the root re-exports has its module's name.
fn used(code: &str) -> BTreeSet<String> {
    let paths = code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths.filter_map(|path| path.trim().split(|c: char| !c.is_alphabetic()).next()).map(str::to_lowercase).collect()
}

#[test]
fn each_module_uses_only_those_listed_before_it() {
    let listed = listed("Modules");
    let mut count = 0;
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let place = listed.iter().position(|name| *name == module).unwrap_or_else(|| panic!("{module} is not listed"));
        let banned = listed[place + 1..].iter().chain(TARGETS.iter().filter(|_| module == "learn"));
        let used = used(&code(&path));
        let wrong: Vec<_> = banned.filter(|name| used.contains(**name)).collect();
        assert!(wrong.is_empty(), "{module} uses {wrong:?}");
        count += 1;
    }
    assert_eq!(count, listed.len());
}

#[test]
fn each_part_of_the_learner_uses_only_those_listed_before_it() {
    let (listed, root) = (listed("The learner"), Path::new(env!("CARGO_MANIFEST_DIR")).join("src/learn"));
    let paths: Vec<_> = fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(paths.len(), listed.len() + 1);
    for path in paths.iter().filter(|path| !path.ends_with("mod.rs")) {
        let part = path.file_stem().unwrap().to_str().unwrap();
        let place = listed.iter().position(|name| *name == part).unwrap_or_else(|| panic!("{part} is not listed"));
        // Only in a part's top file is `super` the learner.
        let top = if path.is_dir() { code(&path.join("mod.rs")) } else { code(path) };
        let paths = code(path).replace("crate::learn::", "learn::") + &top.replace("super::", "learn::");
        let used = used(&paths.replace("crate::", "").replace("learn::", "crate::"));
        let wrong: Vec<_> = listed[place + 1..].iter().filter(|name| used.contains(**name)).collect();
        assert!(wrong.is_empty(), "{part} uses {wrong:?}");
    }
}
