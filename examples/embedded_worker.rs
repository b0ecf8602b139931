//! Runs the worker inside another program, and reports each checkpoint as it completes.
//!
//! As root: `cargo run --example embedded_worker -- VOLUME DEST STATE [CHECKPOINTS]`

use std::error::Error;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bricklog::backends::Target;
use bricklog::journal::Utc;
use bricklog::worker::{Primary, Settings, StateFolder, Worker};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [volume, to, state, rest @ ..] = &arguments[..] else {
        return Err("usage: embedded_worker VOLUME DEST STATE [CHECKPOINTS]".into());
    };
    let count: u32 = rest.first().map_or(Ok(1), |count| count.parse())?;

    let settings =
        Settings::new(Primary::Volume(volume.parse()?), Target::parse(to.as_ref())?, state);
    let (stop, folder) = (settings.stop.clone(), StateFolder::new(state));
    let mut worker = Worker::new(settings)?;
    let running = std::thread::spawn(move || worker.run());

    for _ in 0..count {
        let time = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs() + 1;
        while !running.is_finished() && !folder.status()?.obstacles(time).is_empty() {
            std::thread::sleep(Duration::from_millis(200));
        }
        if running.is_finished() {
            break;
        }
        println!("every change before {} is durable", Utc(time));
    }
    stop.request();
    Ok(running.join().map_err(|_| "the worker panicked")??)
}
