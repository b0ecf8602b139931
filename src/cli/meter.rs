//! Showing how far a long job has got: on one line at a terminal, and else in a line a minute.

use std::fmt::Display;
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar, ProgressFinish};

use super::terminal::{self, counted};

const REDRAW: Duration = Duration::from_millis(100);
const LOG_EVERY: Duration = Duration::from_secs(60);

pub struct Meter {
    bar: ProgressBar,
    names: u64,
    bytes: u64,
    began: Instant,
    shown: Instant,
}

impl Meter {
    pub fn new() -> Self {
        let (bar, now) =
            (ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear), Instant::now());
        Meter { bar, names: 0, bytes: 0, began: now, shown: now }
    }

    pub fn add(&mut self, names: u64, bytes: u64) {
        self.reach(self.names + names, self.bytes + bytes);
    }

    pub fn reach(&mut self, names: u64, bytes: u64) {
        (self.names, self.bytes) = (names, bytes);
        if self.shown.elapsed() >= if self.bar.is_hidden() { LOG_EVERY } else { REDRAW } {
            self.shown = Instant::now();
            let rate = HumanBytes((self.bytes as f64 / self.began.elapsed().as_secs_f64()) as u64);
            let line =
                format!("{}, {} at {rate}/s", counted(self.names, "name"), HumanBytes(self.bytes));
            if self.bar.is_hidden() { terminal::say(line) } else { self.bar.set_message(line) }
        }
    }

    /// Takes the line away while something else is written.
    pub fn suspend<T>(&self, write: impl FnOnce() -> T) -> T {
        self.bar.suspend(write)
    }

    pub fn say(&self, line: impl Display) {
        self.suspend(|| terminal::say(line));
    }
}
