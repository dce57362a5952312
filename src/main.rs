//! The `modeforge` command.

mod cli;

/// The system's allocator returns large blocks to the kernel, and a short command then spends a quarter of its time
/// getting them back.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
