//! The floor for NATS: publishes each line of FILE to SUBJECT with an ID, and awaits its answer.

use std::collections::VecDeque;
use std::io::BufRead;

use async_nats::{HeaderMap, header, jetstream};

const WINDOW: usize = 2048;

fn main() -> Result<(), async_nats::Error> {
    let [_, file, subject] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: bare_publisher FILE SUBJECT".into());
    };
    let lines = std::io::BufReader::new(std::fs::File::open(file)?).split(b'\n');
    let subject = async_nats::Subject::from(subject.as_str());
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let context = jetstream::new(async_nats::connect("127.0.0.1").await?);
        let mut waiting = VecDeque::new();
        for (number, line) in lines.enumerate() {
            let mut headers = HeaderMap::new();
            headers.insert(header::NATS_MESSAGE_ID, format!("{number:040}"));
            waiting.push_back(
                context.publish_with_headers(subject.clone(), headers, line?.into()).await?,
            );
            for answer in waiting.drain(..if waiting.len() == WINDOW { WINDOW / 2 } else { 0 }) {
                answer.await?;
            }
        }
        for answer in waiting {
            answer.await?;
        }
        Ok(())
    })
}
