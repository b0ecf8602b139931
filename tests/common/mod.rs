//! Helpers that the offline tests share with the simulation, which is compiled into the library.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use bricklog::format::{Change, Encoder, Encoding};
use tempfile::TempDir;
use uuid::Uuid;

/// A folder in memory where there is one, since the simulation commits thousands of times.
pub fn scratch() -> TempDir {
    TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap()
}

/// Runs `test` for each seed, and says which one failed. `BRICKLOG_SEEDS=A..B` overrides them.
pub fn for_seeds(count: u64, test: impl Fn(&mut fastrand::Rng) + Sync) {
    let seeds = std::env::var("BRICKLOG_SEEDS").map_or(0..count, |range| {
        let (first, end) = range.split_once("..").expect("BRICKLOG_SEEDS is A..B");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let (seeds, failed) = (Mutex::new(seeds), Mutex::new(Vec::new()));
    let next = || seeds.lock().unwrap().next().filter(|_| failed.lock().unwrap().len() < 3);
    let work = || {
        while let Some(seed) = next() {
            let run = std::panic::AssertUnwindSafe(|| test(&mut fastrand::Rng::with_seed(seed)));
            if std::panic::catch_unwind(run).is_err() {
                failed.lock().unwrap().push(format!("BRICKLOG_SEEDS={seed}..{}", seed + 1));
            }
        }
    };
    // A simulation waits for the kernel whenever it closes an inotify descriptor.
    let threads = 3 * std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    assert_eq!(failed.into_inner().unwrap(), [""; 0]);
}

/// A changelog with a DATA record for each number.
pub fn changelog(numbers: impl IntoIterator<Item = u128>) -> Vec<u8> {
    let mut encoder = Encoder::new(Encoding::Ascii);
    for number in numbers {
        encoder.push(Uuid::from_u128(number), &Change::Data).unwrap();
    }
    encoder.bytes().into()
}

pub fn append(path: &Path, bytes: &[u8]) {
    let open = || fs::File::options().create(true).append(true).open(path);
    let file = open().or_else(|_| fs::create_dir_all(path.parent().unwrap()).and_then(|()| open()));
    file.unwrap().write_all(bytes).unwrap();
}

/// A brick's changelogs folder, changed in the steps that a brick takes.
pub struct FakeBrick {
    pub root: TempDir,
    index: u64,
}

impl FakeBrick {
    pub fn new(start: u64) -> Self {
        let mut brick = FakeBrick { root: scratch(), index: start };
        brick.switch_on(start);
        brick
    }

    pub fn path(&self) -> &Path {
        self.root.path()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path().join(".glusterfs/changelogs").join(name)
    }

    pub fn rolled(&self, epoch: u64) -> PathBuf {
        let day = jiff::Timestamp::from_second(epoch as i64).unwrap().strftime("%Y/%m/%d");
        self.file(&format!("{day}/CHANGELOG.{epoch}"))
    }

    pub fn switch_on(&mut self, start: u64) {
        self.index = start;
        append(&self.file(&format!("htime/HTIME.{start}")), b"");
        self.open();
    }

    pub fn open(&self) {
        append(&self.file("CHANGELOG"), &changelog([]));
    }

    pub fn log(&self, numbers: impl IntoIterator<Item = u128>) {
        append(&self.file("CHANGELOG"), &changelog(numbers)[51..]);
    }

    /// Returns whether the file held records, and so was kept.
    pub fn close(&self, epoch: u64) -> bool {
        let has_records = self.file("CHANGELOG").metadata().unwrap().len() > 51;
        if has_records {
            self.keep(epoch);
        } else {
            fs::remove_file(self.file("CHANGELOG")).unwrap();
        }
        has_records
    }

    fn keep(&self, epoch: u64) {
        fs::create_dir_all(self.rolled(epoch).parent().unwrap()).unwrap();
        fs::rename(self.file("CHANGELOG"), self.rolled(epoch)).unwrap();
    }

    pub fn list(&self, epoch: u64, has_file: bool) {
        let name = if has_file { "CHANGELOG" } else { "changelog" };
        let entry = format!("/elsewhere/.glusterfs/changelogs/1970/01/01/{name}.{epoch}\0");
        append(&self.file(&format!("htime/HTIME.{}", self.index)), entry.as_bytes());
    }

    pub fn roll(&self, epoch: u64) {
        self.list(epoch, self.close(epoch));
        self.open();
    }

    pub fn restart(&self, epoch: u64) {
        self.keep(epoch);
        self.open();
    }
}
