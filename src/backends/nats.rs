//! A NATS JetStream subject as an outlet.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use async_nats::connection::State;
use async_nats::header::{NATS_EXPECTED_LAST_MESSAGE_ID, NATS_MESSAGE_ID};
use async_nats::jetstream::context::{GetStreamByNameErrorKind, PublishError, PublishErrorKind};
use async_nats::jetstream::{self, Context};
use async_nats::{Client, ConnectErrorKind, ConnectOptions, HeaderMap};
use tokio::runtime::Runtime;

use super::Subject;
use crate::events::{Event, Outlet, Receipt, Resumed};
use crate::format::Escaped;

/// How many events may be unacknowledged.
const WINDOW: usize = 2048;
const TIMEOUT: Duration = Duration::from_secs(5);
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
const NEVER: Duration = Duration::from_secs(1 << 30);

/// Publishes to a subject that a stream stores. The stream must exist.
pub struct NatsSubject {
    subject: Subject,
    link: Mutex<Option<Link>>,
    /// Last, so that the link's tasks outlive it.
    runtime: Runtime,
}

struct Link {
    client: Client,
    context: Context,
    stream: String,
    /// The stream's last sequence number, and when it was made.
    receipt: Receipt,
    checked_at: Instant,
}

fn unreachable(why: impl Display) -> io::Error {
    io::Error::new(ErrorKind::NotConnected, format!("the server cannot be reached: {why}"))
}

/// rustls reports a certificate that it does not trust as invalid data.
fn is_untrusted(error: &dyn std::error::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| cause.kind() == ErrorKind::InvalidData)
}

fn options(subject: &Subject) -> ConnectOptions {
    let variable = |name| super::variable(&[name]);
    // Behind a new connection the server may have lost events, which only `resume` would notice.
    let has_tried = AtomicBool::new(false);
    let delay =
        move |_| if has_tried.swap(true, Ordering::Relaxed) { NEVER } else { Duration::ZERO };
    let mut options = (ConnectOptions::new().name("bricklog"))
        .connection_timeout(TIMEOUT)
        .reconnect_delay_callback(delay);
    let (user, password) = match subject.credentials() {
        Some((user, password)) => (Some(user), password),
        None => (variable("NATS_USER").or(variable("NATS_TOKEN")), variable("NATS_PASSWORD")),
    };
    options = match (user, password) {
        (Some(user), Some(password)) => options.user_and_password(user, password),
        (Some(token), None) => options.token(token),
        (None, _) => options,
    };
    if let Some(file) = variable("NATS_CA") {
        options = options.add_root_certificates(file.into()).require_tls(true);
    }
    match variable("NATS_CERT").zip(variable("NATS_KEY")) {
        Some((certificate, key)) => options.add_client_certificate(certificate.into(), key.into()),
        None => options,
    }
}

impl Link {
    async fn open(subject: &Subject) -> io::Result<Self> {
        let connect = tokio::time::timeout(TIMEOUT * 2, options(subject).connect(subject.server()));
        let client = connect.await.map_err(unreachable)?.map_err(|error| match error.kind() {
            ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => {
                io::Error::other(
                    "the server refuses the credentials; check NATS_USER and NATS_PASSWORD, or \
                     NATS_TOKEN",
                )
            }
            ConnectErrorKind::Io if is_untrusted(&error) => io::Error::other(error),
            ConnectErrorKind::Io | ConnectErrorKind::Dns | ConnectErrorKind::TimedOut => {
                unreachable(error)
            }
            _ => io::Error::other(error),
        })?;
        let mut context = jetstream::new(client.clone());
        context.set_timeout(TIMEOUT);
        let name = subject.name();
        let stream = context.stream_by_subject(name).await.map_err(|error| match error.kind() {
            GetStreamByNameErrorKind::NotFound => io::Error::other(format!(
                "no stream stores this subject; make one, as with `nats stream add NAME --subjects {name}`"
            )),
            _ if client.connection_state() != State::Connected => unreachable(error),
            _ => io::Error::other(format!("JetStream does not answer; is it enabled? ({error})")),
        })?;
        let checked_at = Instant::now();
        let mut link = Link { client, context, stream, receipt: Receipt::default(), checked_at };
        link.receipt = link.look().await?;
        Ok(link)
    }

    async fn look(&self) -> io::Result<Receipt> {
        let stream = self.context.get_stream(&self.stream).await.map_err(|error| {
            let name = Escaped(self.stream.as_bytes());
            io::Error::new(ErrorKind::NotConnected, format!("the stream {name}: {error}"))
        })?;
        let info = stream.cached_info();
        let check = info.created.unix_timestamp().unsigned_abs();
        Ok(Receipt { position: info.state.last_sequence, check })
    }

    /// Each event but the first names the one before it, and the server refuses it if that is not
    /// the stream's last. So none can overtake one that was refused or lost.
    async fn publish_chain(
        &mut self,
        subject: &async_nats::Subject,
        events: &[Event<'_>],
        window: usize,
    ) -> (usize, Result<(), PublishError>) {
        let (mut waiting, mut acknowledged) = (VecDeque::new(), 0);
        let mut run = async || {
            while acknowledged < events.len() {
                let sent = acknowledged + waiting.len();
                for at in sent..events.len().min(acknowledged + window) {
                    let mut headers = HeaderMap::new();
                    headers.insert(NATS_MESSAGE_ID, events[at].id);
                    if let Some(before) = at.checked_sub(1) {
                        headers.insert(NATS_EXPECTED_LAST_MESSAGE_ID, events[before].id);
                    }
                    let (subject, json) = (subject.clone(), events[at].json.to_vec().into());
                    waiting.push_back(
                        self.context.publish_with_headers(subject, headers, json).await?,
                    );
                }
                for answer in waiting.drain(..window.div_ceil(2).min(waiting.len())) {
                    self.receipt.position = self.receipt.position.max(answer.await?.sequence);
                    acknowledged += 1;
                }
            }
            Ok(())
        };
        let result = run().await;
        (acknowledged, result)
    }
}

fn has_lost(now: Receipt, before: Receipt) -> bool {
    now.position < before.position || now.check != before.check
}

impl NatsSubject {
    /// It does not yet speak to the server.
    pub fn new(subject: &Subject) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(NatsSubject { subject: subject.clone(), link: Mutex::default(), runtime })
    }

    /// An error drops the connection.
    fn with_link<T>(&self, work: impl AsyncFnOnce(&mut Link) -> io::Result<T>) -> io::Result<T> {
        let mut slot = self.link.lock().unwrap_or_else(PoisonError::into_inner);
        let result = self.runtime.block_on(async {
            let mut link = match slot.take() {
                Some(link) => link,
                None => Link::open(&self.subject).await?,
            };
            work(&mut link).await.inspect(|_| *slot = Some(link))
        });
        result.map_err(|it| io::Error::new(it.kind(), format!("{}: {it}", self.subject)))
    }
}

impl Outlet for NatsSubject {
    fn is_taken(&self) -> io::Result<bool> {
        self.with_link(async |_| Ok(false))
    }

    fn resume(&self, last: Option<Receipt>) -> io::Result<Resumed> {
        self.with_link(async |link| {
            link.receipt = link.look().await?;
            let has_lost = last.is_some_and(|last| has_lost(link.receipt, last));
            Ok(Resumed { receipt: link.receipt, has_lost })
        })
    }

    fn publish(&self, mut events: &[Event<'_>]) -> io::Result<Receipt> {
        let (subject, mut window) = (self.subject.name().into(), WINDOW);
        self.with_link(async |link| {
            loop {
                let (acknowledged, result) = link.publish_chain(&subject, events, window).await;
                let Err(error) = result else { return Ok(link.receipt) };
                match error.kind() {
                    // Another publisher shares the stream, or the event before was a duplicate.
                    PublishErrorKind::WrongLastMessageId if acknowledged > 0 => {
                        (events, window) =
                            (&events[acknowledged..], (acknowledged * 2).min(WINDOW));
                    }
                    PublishErrorKind::TimedOut | PublishErrorKind::BrokenPipe => {
                        return Err(unreachable("it does not acknowledge"));
                    }
                    _ => return Err(io::Error::other(format!("an event is refused: {error}"))),
                }
            }
        })
    }

    fn probe(&self) -> io::Result<()> {
        self.with_link(async |link| {
            // The connection's task runs only while this thread is here.
            tokio::task::yield_now().await;
            if link.client.connection_state() != State::Connected {
                return Err(unreachable("it has closed the connection"));
            }
            if link.checked_at.elapsed() >= CHECK_INTERVAL {
                if has_lost(link.look().await?, link.receipt) {
                    return Err(io::Error::other("the stream has been replaced"));
                }
                link.checked_at = Instant::now();
            }
            Ok(())
        })
    }
}
