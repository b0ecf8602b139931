//! Whether a stream has lost events that it had acknowledged.
//!
//! A false alarm makes every consumer rescan the volume, and the stream's info alone would often
//! give one: it can come from a replica that lags, and its time of creation can change with a
//! restart or differ between replicas. So the newest event itself is looked for, and a loss is
//! believed only from a leader that has had time to catch up.

use std::io;
use std::time::Instant;

use super::connection::{LastEvent, StreamConnection};
use super::{POLL_INTERVAL, SETTLING_TIME};

/// Goes on from `last`, and returns whether events have been lost. If so, `last` is discarded.
pub async fn resume(connection: &mut StreamConnection, last: LastEvent) -> io::Result<bool> {
    connection.refresh_info().await?;
    let has_lost =
        !seems_to_hold(connection, last).await? && is_confirmed_lost(connection, last).await?;
    let kept = if has_lost { LastEvent::default() } else { last };
    connection.last = LastEvent { stream_created: created(connection), ..kept };
    Ok(has_lost)
}

/// Fails if events have been lost. The worker then resumes, and publishes the gap.
pub async fn check(connection: &mut StreamConnection) -> io::Result<()> {
    connection.refresh_info().await?;
    let last = connection.last;
    let is_unchanged = connection.info().state.last_sequence >= last.sequence
        && created(connection) == last.stream_created;
    if !is_unchanged && resume(connection, last).await? { Err(replaced()) } else { Ok(()) }
}

pub fn replaced() -> io::Error {
    io::Error::other("the stream has been replaced")
}

fn created(connection: &StreamConnection) -> u32 {
    connection.info().created.unix_timestamp() as u32
}

async fn seems_to_hold(connection: &StreamConnection, last: LastEvent) -> io::Result<bool> {
    if last.sequence == 0 {
        return Ok(true);
    } else if connection.info().state.last_sequence < last.sequence {
        return Ok(false);
    }
    let found =
        if last.checksum == 0 { None } else { connection.checksum_at(last.sequence).await? };
    Ok(match found {
        Some(checksum) => checksum == last.checksum,
        None => created(connection) == last.stream_created,
    })
}

async fn is_confirmed_lost(connection: &mut StreamConnection, last: LastEvent) -> io::Result<bool> {
    if !connection.is_replicated() {
        return Ok(true);
    }
    let (leader, began) = (connection.working_leader().map(str::to_owned), Instant::now());
    let mut is_steady = leader.is_some();
    while began.elapsed() < SETTLING_TIME {
        tokio::time::sleep(POLL_INTERVAL).await;
        connection.refresh_info().await?;
        if seems_to_hold(connection, last).await? {
            return Ok(false);
        }
        is_steady &= connection.working_leader() == leader.as_deref();
    }
    if is_steady { Ok(true) } else { Err(connection.outage("it has no steady leader")) }
}
