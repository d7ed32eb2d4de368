//! The `spill-lab` program.

#[global_allocator]
static ALLOCATOR: spillway::sys::ExitingAllocator = spillway::sys::ExitingAllocator;

fn main() -> std::process::ExitCode {
    spill_lab::main()
}
