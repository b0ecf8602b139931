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

use super::connection::{LastEvent, StreamConnection, publish_error};
use super::loss::replaced;
use super::{POLL_INTERVAL, SETTLING_TIME};
use crate::events::Event;

/// How many events of a chain may be unacknowledged.
const MAX_WINDOW: usize = 2048;
/// The longest chain. The time is checked only between chains, so a longer one would overrun
/// `PUBLISH_TIME` by too much.
const MAX_CHAIN_EVENTS: usize = 1 << 15;
/// The server's default limit.
const MAX_ATOMIC_EVENTS: usize = 1000;
/// After this long, publishing returns so that the worker can store its progress.
const PUBLISH_TIME: Duration = Duration::from_secs(1);
/// How many alternative IDs to try for one event. While a stream is full, each retry leaves one
/// more ID blocked (see `is_blocked`), about 900 an hour.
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

/// Publishes from the start of `events` for about `PUBLISH_TIME`, and returns how many were stored.
pub async fn some(connection: &mut StreamConnection, events: &[Event<'_>]) -> io::Result<usize> {
    let mut method =
        match (connection.is_replicated(), connection.info().config.allow_atomic_publish) {
            (false, _) => Method::Chain,
            (true, true) => Method::Atomic,
            (true, false) => Method::OneByOne,
        };
    let (began, mut done) = (Instant::now(), 0);
    while done < events.len() && (done == 0 || began.elapsed() < PUBLISH_TIME) {
        let next = |most: usize| &events[done..events.len().min(done + most)];
        let count = match method {
            Method::Chain => chain(connection, next(MAX_CHAIN_EVENTS)).await?,
            Method::Atomic => atomic(connection, next(MAX_ATOMIC_EVENTS)).await?,
            Method::OneByOne => one(connection, &events[done]).await.map(|()| 1)?,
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

fn record(
    connection: &mut StreamConnection,
    event: &Event<'_>,
    ack: &PublishAck,
) -> io::Result<()> {
    let is_newest = ack.sequence > connection.last.sequence;
    if ack.stream != connection.info().config.name || !(is_newest || ack.duplicate) {
        return Err(replaced());
    }
    // The server stores messages in order. Once it has stored a new one, none from an earlier
    // connection can still be on its way.
    connection.is_settled |= !ack.duplicate;
    if is_newest {
        let checksum = crc32fast::hash(event.json);
        connection.last = LastEvent { sequence: ack.sequence, checksum, ..connection.last };
    }
    Ok(())
}

/// Returns how many events were stored before the chain broke.
async fn chain(connection: &mut StreamConnection, events: &[Event<'_>]) -> io::Result<usize> {
    let (mut waiting, mut stored) = (VecDeque::new(), 0);
    while stored < events.len() {
        let window = connection.unbroken_events.saturating_mul(2).clamp(1, MAX_WINDOW);
        for at in stored + waiting.len()..events.len().min(stored + window) {
            let mut headers = headers_with_id(events[at].id);
            if let Some(before) = at.checked_sub(1) {
                headers.insert(NATS_EXPECTED_LAST_MESSAGE_ID, events[before].id);
            }
            waiting
                .push_back(connection.send(headers, events[at].json).await.map_err(publish_error)?);
        }
        for reply in waiting.drain(..window.div_ceil(2).min(waiting.len())) {
            match reply.await {
                reply if is_blocked(&reply) => return Ok(stored),
                // Another publisher came between, or the event before was a duplicate.
                Err(error) if error.kind() == PublishErrorKind::WrongLastMessageId => {
                    connection.unbroken_events = stored;
                    return Ok(stored);
                }
                reply => record(connection, &events[stored], &reply.map_err(publish_error)?)?,
            }
            stored += 1;
        }
        connection.unbroken_events = connection.unbroken_events.max(stored);
    }
    Ok(stored)
}

/// Returns how many events were stored: all, or none if the server refuses the group, as it does
/// when one of them is a duplicate.
async fn atomic(connection: &mut StreamConnection, events: &[Event<'_>]) -> io::Result<usize> {
    let Some((last, others)) = events.split_last() else { return Ok(0) };
    let group = Uuid::new_v4().to_string();
    let headers = |event: &Event<'_>, number: usize| {
        let mut headers = headers_with_id(event.id);
        headers.insert(NATS_BATCH_ID, group.as_str());
        headers.insert(NATS_BATCH_SEQUENCE, number.to_string());
        headers
    };
    for (number, event) in (1..).zip(others) {
        connection.send_only(headers(event, number), event.json).await?;
    }
    let mut commit = headers(last, events.len());
    commit.insert(NATS_BATCH_COMMIT, NATS_BATCH_COMMIT_FINAL);
    match connection.send(commit, last.json).await.map_err(publish_error)?.await {
        Ok(ack) if ack.batch_size == Some(events.len() as u64) => {
            record(connection, last, &ack).map(|()| events.len())
        }
        Err(error) if error_code(&error).is_none() => Err(publish_error(error)),
        _ => Ok(0),
    }
}

async fn send_alone(
    connection: &StreamConnection,
    id: &str,
    json: &[u8],
) -> Result<PublishAck, PublishError> {
    connection.send(headers_with_id(id), json).await?.await
}

async fn one(connection: &mut StreamConnection, event: &Event<'_>) -> io::Result<()> {
    let (began, mut reply) = (Instant::now(), send_alone(connection, event.id, event.json).await);
    // A try from an earlier connection may still be on its way, and is given time to arrive.
    while is_blocked(&reply) && !connection.is_settled {
        connection.refresh_info().await?;
        if connection.is_replicated() && connection.working_leader().is_none() {
            return Err(connection.outage("it has no leader with a quorum"));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
        connection.is_settled = began.elapsed() >= SETTLING_TIME;
        reply = send_alone(connection, event.id, event.json).await;
    }
    // An ID that is still blocked stays so for the whole duplicate window, which can be hours.
    // The spare IDs are the same at each try, so that the server still drops a repeat.
    for spare in 1..=MAX_SPARE_IDS {
        if !is_blocked(&reply) {
            return record(connection, event, &reply.map_err(publish_error)?);
        }
        reply = send_alone(connection, &format!("{}.{spare}", event.id), event.json).await;
    }
    Err(io::Error::other(format!("the server takes {} for a duplicate, but lacks it", event.id)))
}
