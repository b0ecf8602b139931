//! A stand-in for libFuzzer that tries the same inputs in every run, for `fuzz/run --quick`.
//!
//! libFuzzer steers by coverage, which varies with threads, hash seeds and each change to the code.
//! So even with a fixed seed, it could fail a change for a bug that has nothing to do with it.
#![cfg(not(feature = "libfuzzer"))]

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use fastrand::Rng;

const MAX_INPUT_BYTES: usize = 2048;

unsafe extern "C" {
    // `fuzz_target!` defines both. The first makes a panic in any thread abort the process.
    fn LLVMFuzzerInitialize(argc: *const isize, argv: *const *const *const u8) -> isize;
    fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> i32;
}

fn mutate(input: &mut Vec<u8>, other: &[u8], rng: &mut Rng) {
    let at = rng.usize(..=input.len());
    let end = input.len().min(at + rng.usize(1..64));
    match rng.u8(..6) {
        0 if at < end => input[at] ^= 1 << rng.u8(..8),
        1 if at < end => input[at] = rng.u8(..),
        2 => input.insert(at, rng.choice(*b"\0\n /%.09\x7f\xff").unwrap()),
        3 => drop(input.drain(at..end)),
        4 => input.truncate(at),
        _ => {
            let piece = other[rng.usize(..=other.len())..].iter().take(rng.usize(1..128));
            input.splice(at..at, piece.copied());
        }
    }
}

/// Runs the target on each seed, and then on mutations of them. The arguments are the folder of
/// seeds, the number of mutations, and a file that is left holding the input if one fails.
#[unsafe(no_mangle)]
extern "C" fn main() -> i32 {
    let [_, folder, count, artifact] = &std::env::args().collect::<Vec<_>>()[..] else {
        panic!("usage: TARGET SEED_FOLDER MUTATIONS ARTIFACT");
    };
    let files = fs::read_dir(folder).unwrap();
    let mut seeds: Vec<_> = files.map(|it| fs::read(it.unwrap().path()).unwrap()).collect();
    // The order of a folder's files differs from one disk to the next.
    seeds.sort();
    seeds.dedup();
    assert!(!seeds.is_empty(), "{folder} holds no seeds");

    // SAFETY: it ignores its arguments.
    unsafe { LLVMFuzzerInitialize(std::ptr::null(), std::ptr::null()) };
    let file = File::create(artifact).unwrap();
    let run = |input: &[u8]| {
        file.write_all_at(input, 0).and_then(|()| file.set_len(input.len() as u64)).unwrap();
        // SAFETY: the pointer and the length are those of one slice, which outlives the call.
        unsafe { LLVMFuzzerTestOneInput(input.as_ptr(), input.len()) };
    };
    run(b"");
    seeds.iter().for_each(|seed| run(seed));
    let mut rng = Rng::with_seed(1);
    for seed in seeds.iter().cycle().take(count.parse().unwrap()) {
        let mut input = seed[..seed.len().min(MAX_INPUT_BYTES)].to_vec();
        for _ in 0..rng.u8(1..=4) {
            mutate(&mut input, rng.choice(&seeds).unwrap(), &mut rng);
        }
        run(&input);
    }
    fs::remove_file(artifact).unwrap();
    println!("{} seeds and {count} mutations have passed", seeds.len());
    0
}
