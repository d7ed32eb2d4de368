//! The `spill-node` program.

fn main() -> std::process::ExitCode {
    spill_node::main(std::env::args_os())
}
