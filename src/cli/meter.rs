//! Showing how far a long job has got: as a bar at a terminal, and else in a line a minute.

use std::fmt::Display;
use std::io::IsTerminal;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

use super::terminal::{self, counted};

const REDRAW: Duration = Duration::from_millis(100);
const LOG_EVERY: Duration = Duration::from_secs(60);
const BAR_STEPS: u64 = 1000;

/// The bar that is on the screen.
static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

fn bar() -> MutexGuard<'static, Option<ProgressBar>> {
    BAR.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Takes the bar away while something else is written.
pub fn suspend<T>(write: impl FnOnce() -> T) -> T {
    let shown = bar().clone();
    match shown {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

pub struct Meter {
    names: u64,
    bytes: u64,
    began: Instant,
    shown: Instant,
    pub is_at_terminal: bool,
}

impl Meter {
    pub fn new() -> Self {
        let (now, is_at_terminal) = (Instant::now(), std::io::stderr().is_terminal());
        Meter { names: 0, bytes: 0, began: now, shown: now, is_at_terminal }
    }

    /// For a job whose size is not known.
    pub fn add(&mut self, names: u64, bytes: u64) {
        let (names, bytes) = (self.names + names, self.bytes + bytes);
        (self.names, self.bytes) = (names, bytes);
        let rate = HumanBytes((bytes as f64 / self.began.elapsed().as_secs_f64()) as u64);
        self.show(
            || format!("{}, {} at {rate}/s", counted(names, "name"), HumanBytes(bytes)),
            None,
        );
    }

    /// `share` is from 0 to 1.
    pub fn show<L: Display>(&mut self, line: impl FnOnce() -> L, share: Option<f64>) {
        if self.shown.elapsed() < if self.is_at_terminal { REDRAW } else { LOG_EVERY } {
            return;
        }
        self.shown = Instant::now();
        if !self.is_at_terminal {
            return terminal::say(line());
        }
        let template =
            if share.is_some() { "{wide_msg}\n[{wide_bar}] {percent:>3}%" } else { "{wide_msg}" };
        let bar = bar().get_or_insert_with(|| ProgressBar::new(BAR_STEPS)).clone();
        if let Ok(style) = ProgressStyle::with_template(template) {
            bar.set_style(style.progress_chars("=> "));
        }
        bar.set_position((share.unwrap_or(0.0) * BAR_STEPS as f64) as u64);
        bar.set_message(line().to_string());
    }

    pub fn clear(&self) {
        bar().take().inspect(ProgressBar::finish_and_clear);
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.clear();
    }
}
