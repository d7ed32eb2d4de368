//! The `spill-node` program.

#[global_allocator]
static ALLOCATOR: spillway::sys::ExitingAllocator = spillway::sys::ExitingAllocator;

fn main() -> std::process::ExitCode {
    spill_node::main(std::env::args_os())
}
