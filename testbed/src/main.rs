//! The `spill-lab` program.

fn main() -> std::process::ExitCode {
    spill_lab::main()
}
