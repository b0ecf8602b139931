//! The `bricklog` command.

use std::alloc::{GlobalAlloc, Layout};

use mimalloc::MiMalloc;

/// glibc's allocator hands each batch's memory back to the kernel, and faults it in again, so this
/// is mimalloc. When memory runs out it says so and exits, where Rust would abort like a crash.
struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

#[inline]
fn or_exit(memory: *mut u8) -> *mut u8 {
    if memory.is_null() {
        // Neither call allocates.
        rustix::io::write(std::io::stderr(), b"bricklog: out of memory\n").ok();
        signal_hook::low_level::exit(2);
    }
    memory
}

// SAFETY: each call goes to `MiMalloc` with the caller's own arguments, and returns its result.
#[allow(unsafe_code, unsafe_op_in_unsafe_fn)]
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        or_exit(MiMalloc.alloc(layout))
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        or_exit(MiMalloc.alloc_zeroed(layout))
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        or_exit(MiMalloc.realloc(memory, layout, size))
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        MiMalloc.dealloc(memory, layout);
    }
}

fn main() -> std::process::ExitCode {
    bricklog::cli::main()
}
