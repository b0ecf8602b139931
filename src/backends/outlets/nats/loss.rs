//! Whether a stream has lost events that it had acknowledged.
//!
//! A false alarm makes every consumer rescan the volume, and a stream's description often gives
//! one. It can come from a replica that lags, and its time of creation can change with a restart
//! or differ between replicas. So the newest event is looked for, and a loss is believed only from
//! a leader that has had time to catch up.

use std::io;
use std::time::Instant;

use super::link::{LastEvent, Link};
use super::{POLL_INTERVAL, SETTLING_TIME};

/// Goes on from `last`, and returns whether events have been lost. If so, they are forgotten.
pub async fn resume(link: &mut Link, last: LastEvent) -> io::Result<bool> {
    link.look().await?;
    let has_lost = !seems_to_hold(link, last).await? && is_confirmed_lost(link, last).await?;
    let kept = if has_lost { LastEvent::default() } else { last };
    link.last = LastEvent { stream_created: created(link), ..kept };
    Ok(has_lost)
}

/// Fails if events have been lost. The worker then resumes, and publishes the gap.
pub async fn check(link: &mut Link) -> io::Result<()> {
    link.look().await?;
    let last = link.last;
    let is_unchanged =
        link.info().state.last_sequence >= last.sequence && created(link) == last.stream_created;
    if !is_unchanged && resume(link, last).await? { Err(replaced()) } else { Ok(()) }
}

pub fn replaced() -> io::Error {
    io::Error::other("the stream has been replaced")
}

fn created(link: &Link) -> u32 {
    link.info().created.unix_timestamp() as u32
}

async fn seems_to_hold(link: &Link, last: LastEvent) -> io::Result<bool> {
    if last.sequence == 0 {
        return Ok(true);
    } else if link.info().state.last_sequence < last.sequence {
        return Ok(false);
    }
    let found = if last.checksum == 0 { None } else { link.checksum_at(last.sequence).await? };
    Ok(match found {
        Some(checksum) => checksum == last.checksum,
        None => created(link) == last.stream_created,
    })
}

async fn is_confirmed_lost(link: &mut Link, last: LastEvent) -> io::Result<bool> {
    if !link.is_replicated() {
        return Ok(true);
    }
    let (leader, began) = (link.working_leader().map(str::to_owned), Instant::now());
    let mut is_steady = leader.is_some();
    while began.elapsed() < SETTLING_TIME {
        tokio::time::sleep(POLL_INTERVAL).await;
        link.look().await?;
        if seems_to_hold(link, last).await? {
            return Ok(false);
        }
        is_steady &= link.working_leader() == leader.as_deref();
    }
    if is_steady { Ok(true) } else { Err(link.outage("it has no steady leader")) }
}
