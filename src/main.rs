//! The `bricklog` command.

/// glibc's allocator hands each batch's memory back to the kernel, and faults it in again.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    bricklog::cli::main()
}
