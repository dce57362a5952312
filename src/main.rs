//! The `modeforge` command.

fn main() {}
