//! Storing events in their order. No event may overtake one that the server refuses or drops, so
//! several are in flight only where the server can enforce that.

use std::collections::VecDeque;
use std::error::Error;
use std::io;
use std::time::{Duration, Instant};

use async_nats::HeaderMap;
use async_nats::header::{
    NATS_BATCH_COMMIT, NATS_BATCH_COMMIT_FINAL, NATS_BATCH_ID, NATS_BATCH_SEQUENCE,
    NATS_EXPECTED_LAST_MESSAGE_ID, NATS_MESSAGE_ID,
};
use async_nats::jetstream::context::{PublishError, PublishErrorKind};
use async_nats::jetstream::publish::PublishAck;
use async_nats::jetstream::{self, ErrorCode};
use uuid::Uuid;

use super::link::{LastEvent, Link, publish_error};
use super::loss::replaced;
use super::{POLL_INTERVAL, SETTLING_TIME};
use crate::events::Event;

/// How many events of a chain may be unacknowledged.
const MAX_WINDOW: usize = 2048;
/// A chain ends here, so that one that never breaks does not outlast its turn by much.
const MAX_CHAIN_EVENTS: usize = 1 << 15;
/// The server's default limit.
const MAX_ATOMIC_EVENTS: usize = 1000;
/// After this long, the worker is given a turn to store its progress.
const TURN: Duration = Duration::from_secs(1);
/// A full stream blocks one message ID at each retry, about 900 an hour.
const MAX_SPARE_IDS: u32 = 100_000;

#[derive(Clone, Copy)]
enum Method {
    /// Each event names the one before it, and is refused unless that is the stream's last.
    ///
    /// A replicated stream must never be sent that condition. Its leader blocks the ID of a refused
    /// event, and nats-server 2.15 takes the refusal for a write error and stops the whole stream.
    Chain,
    /// The server stores all of a group of events, or none. The stream must allow it.
    Atomic,
    /// Each event waits for the acknowledgement of the one before it.
    OneByOne,
}

/// Publishes the first of `events`, for about one turn, and returns how many.
pub async fn some(link: &mut Link, events: &[Event<'_>]) -> io::Result<usize> {
    let mut method = match (link.is_replicated(), link.info().config.allow_atomic_publish) {
        (false, _) => Method::Chain,
        (true, true) => Method::Atomic,
        (true, false) => Method::OneByOne,
    };
    let (began, mut done) = (Instant::now(), 0);
    while done < events.len() && (done == 0 || began.elapsed() < TURN) {
        let next = |most: usize| &events[done..events.len().min(done + most)];
        let count = match method {
            Method::Chain => chain(link, next(MAX_CHAIN_EVENTS)).await?,
            Method::Atomic => atomic(link, next(MAX_ATOMIC_EVENTS)).await?,
            Method::OneByOne => one(link, &events[done]).await.map(|()| 1)?,
        };
        done += count;
        if count == 0 {
            method = Method::OneByOne;
        }
    }
    Ok(done)
}

fn headers_with_id(id: &str) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert(NATS_MESSAGE_ID, id);
    headers
}

fn error_code(error: &PublishError) -> Option<ErrorCode> {
    error.source()?.downcast_ref().map(jetstream::Error::error_code)
}

/// Whether the message's ID is *blocked*: the leader of a replicated stream has seen it, but has
/// stored no such message. That message may be on its way, or may have been refused or dropped.
/// nats-server 2.10 acknowledges it as a duplicate with the sequence number 0.
fn is_blocked(reply: &Result<PublishAck, PublishError>) -> bool {
    match reply {
        Ok(ack) => ack.sequence == 0,
        Err(error) => error_code(error) == Some(ErrorCode::STREAM_DUPLICATE_MESSAGE_CONFLICT),
    }
}

fn record(link: &mut Link, event: &Event<'_>, ack: &PublishAck) -> io::Result<()> {
    let is_newest = ack.sequence > link.last.sequence;
    if ack.stream != link.info().config.name || !(is_newest || ack.duplicate) {
        return Err(replaced());
    }
    // The log is in order, so nothing older can still be on its way.
    link.is_settled |= !ack.duplicate;
    if is_newest {
        let checksum = crc32fast::hash(event.json);
        link.last = LastEvent { sequence: ack.sequence, checksum, ..link.last };
    }
    Ok(())
}

/// Returns how many events were stored before the chain broke.
async fn chain(link: &mut Link, events: &[Event<'_>]) -> io::Result<usize> {
    let (mut waiting, mut stored) = (VecDeque::new(), 0);
    while stored < events.len() {
        let window = link.unbroken_events.saturating_mul(2).clamp(1, MAX_WINDOW);
        for at in stored + waiting.len()..events.len().min(stored + window) {
            let mut headers = headers_with_id(events[at].id);
            if let Some(before) = at.checked_sub(1) {
                headers.insert(NATS_EXPECTED_LAST_MESSAGE_ID, events[before].id);
            }
            waiting.push_back(link.send(headers, events[at].json).await.map_err(publish_error)?);
        }
        for reply in waiting.drain(..window.div_ceil(2).min(waiting.len())) {
            match reply.await {
                reply if is_blocked(&reply) => return Ok(stored),
                // Another publisher came between, or the event before was a duplicate.
                Err(error) if error.kind() == PublishErrorKind::WrongLastMessageId => {
                    link.unbroken_events = stored;
                    return Ok(stored);
                }
                reply => record(link, &events[stored], &reply.map_err(publish_error)?)?,
            }
            stored += 1;
        }
        link.unbroken_events = link.unbroken_events.max(stored);
    }
    Ok(stored)
}

/// Returns how many events were stored: all, or none if the server refuses the group, as it does
/// when one of them is a duplicate.
async fn atomic(link: &mut Link, events: &[Event<'_>]) -> io::Result<usize> {
    let Some((last, others)) = events.split_last() else { return Ok(0) };
    let group = Uuid::new_v4().to_string();
    let headers = |event: &Event<'_>, number: usize| {
        let mut headers = headers_with_id(event.id);
        headers.insert(NATS_BATCH_ID, group.as_str());
        headers.insert(NATS_BATCH_SEQUENCE, number.to_string());
        headers
    };
    for (number, event) in (1..).zip(others) {
        link.send_only(headers(event, number), event.json).await?;
    }
    let mut commit = headers(last, events.len());
    commit.insert(NATS_BATCH_COMMIT, NATS_BATCH_COMMIT_FINAL);
    match link.send(commit, last.json).await.map_err(publish_error)?.await {
        Ok(ack) if ack.batch_size == Some(events.len() as u64) => {
            record(link, last, &ack).map(|()| events.len())
        }
        Err(error) if error_code(&error).is_none() => Err(publish_error(error)),
        _ => Ok(0),
    }
}

async fn send_alone(link: &Link, id: &str, json: &[u8]) -> Result<PublishAck, PublishError> {
    link.send(headers_with_id(id), json).await?.await
}

async fn one(link: &mut Link, event: &Event<'_>) -> io::Result<()> {
    let (began, mut reply) = (Instant::now(), send_alone(link, event.id, event.json).await);
    // A try from an earlier connection may still be on its way, and is given time to arrive.
    while is_blocked(&reply) && !link.is_settled {
        link.look().await?;
        if link.is_replicated() && link.working_leader().is_none() {
            return Err(link.outage("it has no leader with a quorum"));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
        link.is_settled = began.elapsed() >= SETTLING_TIME;
        reply = send_alone(link, event.id, event.json).await;
    }
    // An ID that is still blocked stays so for the whole duplicate window, which can be hours.
    // The spare IDs are the same at each try, so that the server still drops a repeat.
    for spare in 1..=MAX_SPARE_IDS {
        if !is_blocked(&reply) {
            return record(link, event, &reply.map_err(publish_error)?);
        }
        reply = send_alone(link, &format!("{}.{spare}", event.id), event.json).await;
    }
    Err(io::Error::other(format!("the server takes {} for a duplicate, but lacks it", event.id)))
}
