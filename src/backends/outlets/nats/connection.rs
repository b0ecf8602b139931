//! One connection to a stream, and the requests that are made over it.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use async_nats::connection::State;
use async_nats::jetstream::context::{PublishAckFuture, PublishError, PublishErrorKind};
use async_nats::jetstream::stream::{Info, RawMessageErrorKind, Stream};
use async_nats::jetstream::{self, Context};
use async_nats::{Client, HeaderMap};

use super::connect::{connect, find_stream};
use super::{TIMEOUT, unreachable};
use crate::backends::Subject;
use crate::events::Receipt;
use crate::format::Escaped;

/// A leader hears from each replica once a second.
const LONGEST_SILENCE: Duration = Duration::from_secs(2);

pub struct StreamConnection {
    client: Client,
    context: Context,
    subject: async_nats::Subject,
    /// Its cached info dates from `refreshed_at`.
    stream: Stream,
    pub refreshed_at: Instant,
    pub last: LastEvent,
    /// Whether all that earlier connections have sent is by now either stored or dropped.
    pub is_settled: bool,
    /// How many events the last chain stored before it broke, or more if one has since run longer.
    /// It limits the events in flight, since all those after a break must be sent again.
    pub unbroken_events: usize,
}

/// The newest of our events that the stream has acknowledged. It is stored as a [`Receipt`].
#[derive(Clone, Copy, Default)]
pub struct LastEvent {
    /// Its sequence number in the stream, or 0 while there is no such event.
    pub sequence: u64,
    /// The CRC-32 of its JSON. It is 0 in an older receipt that has no checksum.
    pub checksum: u32,
    /// When the stream said that it was made, in Unix seconds.
    pub stream_created: u32,
}

impl From<Receipt> for LastEvent {
    fn from(Receipt { position, check }: Receipt) -> Self {
        LastEvent {
            sequence: position,
            checksum: (check >> 32) as u32,
            stream_created: check as u32,
        }
    }
}

impl From<LastEvent> for Receipt {
    fn from(last: LastEvent) -> Self {
        let check = u64::from(last.checksum) << 32 | u64::from(last.stream_created);
        Receipt { position: last.sequence, check }
    }
}

fn stream_error(stream: &str, why: impl std::fmt::Display) -> io::Error {
    let name = Escaped(stream.as_bytes());
    io::Error::new(ErrorKind::NotConnected, format!("the stream {name}: {why}"))
}

pub fn publish_error(error: PublishError) -> io::Error {
    match error.kind() {
        PublishErrorKind::TimedOut | PublishErrorKind::BrokenPipe => {
            unreachable("it does not acknowledge")
        }
        PublishErrorKind::StreamNotFound => unreachable("the stream has no leader, or is gone"),
        _ => io::Error::other(format!("an event is refused: {error}")),
    }
}

impl StreamConnection {
    pub async fn open(subject: &Subject) -> io::Result<Self> {
        let client = connect(subject).await?;
        let mut context = jetstream::new(client.clone());
        context.set_timeout(TIMEOUT);
        let name = find_stream(&client, &context, subject.name()).await?;
        let stream = context.get_stream(&name).await.map_err(|it| stream_error(&name, it))?;
        let (subject, last) = (subject.name().into(), LastEvent::default());
        Ok(StreamConnection {
            client,
            context,
            subject,
            stream,
            refreshed_at: Instant::now(),
            last,
            is_settled: false,
            unbroken_events: usize::MAX,
        })
    }

    pub fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    /// The stream as of the last [`refresh_info`](Self::look).
    pub fn info(&self) -> &Info {
        self.stream.cached_info()
    }

    /// An outage of the stream, which is worth waiting out.
    pub fn outage(&self, why: impl std::fmt::Display) -> io::Error {
        stream_error(&self.info().config.name, why)
    }

    pub async fn refresh_info(&mut self) -> io::Result<()> {
        self.stream.info().await.map(drop).map_err(|it| self.outage(it))?;
        self.refreshed_at = Instant::now();
        Ok(())
    }

    /// A stream with one replica has peers too, while it is moved to another server.
    pub fn is_replicated(&self) -> bool {
        let Info { config, cluster, .. } = self.info();
        config.num_replicas > 1 || cluster.as_ref().is_some_and(|it| !it.replicas.is_empty())
    }

    /// The leader of a replicated stream, if the cached info came from that leader itself, and a
    /// quorum follows it. Info from any other server may be far behind.
    pub fn working_leader(&self) -> Option<&str> {
        let cluster = self.info().cluster.as_ref()?;
        let (leader, peers) = (cluster.leader.as_deref()?, &cluster.replicas);
        // The server that replies lists each of the stream's servers but itself.
        let has_replied = !leader.is_empty() && peers.iter().all(|peer| peer.name != leader);
        let following = peers.iter().filter(|peer| peer.current && peer.active < LONGEST_SILENCE);
        (has_replied && following.count() >= peers.len().div_ceil(2)).then_some(leader)
    }

    /// The CRC-32 of a stored message. There is none if the stream has removed it, as a work queue
    /// does, or if no reply comes, as for a user who may not read messages.
    pub async fn checksum_at(&self, sequence: u64) -> io::Result<Option<u32>> {
        match self.stream.get_raw_message(sequence).await {
            Ok(message) => Ok(Some(crc32fast::hash(&message.payload))),
            Err(error) => match error.kind() {
                RawMessageErrorKind::JetStream(cause) => Err(self.outage(cause)),
                _ if !self.is_connected() => Err(unreachable(error)),
                _ => Ok(None),
            },
        }
    }

    /// Sends a message, and returns its acknowledgement to wait for.
    pub async fn send(
        &self,
        headers: HeaderMap,
        payload: &[u8],
    ) -> Result<PublishAckFuture, PublishError> {
        self.context
            .publish_with_headers(self.subject.clone(), headers, payload.to_vec().into())
            .await
    }

    /// Sends a message that asks for no acknowledgement.
    pub async fn send_only(&self, headers: HeaderMap, payload: &[u8]) -> io::Result<()> {
        let (subject, payload) = (self.subject.clone(), payload.to_vec().into());
        let sent = self.client.publish_with_headers(subject, headers, payload);
        (tokio::time::timeout(TIMEOUT, sent).await.map_err(unreachable)?)
            .map_err(|error| io::Error::other(format!("an event is refused: {error}")))
    }
}
