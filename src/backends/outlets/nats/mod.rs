//! A NATS JetStream subject as an outlet.

mod connect;
mod link;
mod loss;
mod publish;

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::runtime::Runtime;

use self::link::Link;
use crate::backends::Subject;
use crate::events::{Event, Outlet, Receipt, Resumed};

const TIMEOUT: Duration = Duration::from_secs(5);
/// A leader with a quorum stores what is in its log well within this time.
const SETTLING_TIME: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How often an idle stream is checked for losses.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Publishes to a subject that a stream stores. The stream must exist.
pub struct NatsSubject {
    subject: Subject,
    link: Mutex<Option<Link>>,
    /// Last, so that the link's tasks outlive it.
    runtime: Runtime,
}

fn unreachable(why: impl Display) -> io::Error {
    io::Error::new(ErrorKind::NotConnected, format!("the server cannot be reached: {why}"))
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
            let has_lost = loss::resume(link, last.unwrap_or_default().into()).await?;
            Ok(Resumed { receipt: link.last.into(), has_lost })
        })
    }

    fn publish(&self, mut events: &[Event<'_>]) -> io::Result<Receipt> {
        loop {
            let (count, receipt) = self.publish_some(events)?;
            events = &events[count..];
            if events.is_empty() {
                return Ok(receipt);
            }
        }
    }

    fn publish_some(&self, events: &[Event<'_>]) -> io::Result<(usize, Receipt)> {
        self.with_link(async |link| {
            // This also learns whether the stream has been given replicas since the last look.
            loss::check(link).await?;
            Ok((publish::some(link, events).await?, link.last.into()))
        })
    }

    fn probe(&self) -> io::Result<()> {
        self.with_link(async |link| {
            // The connection's task runs only while this thread is here.
            tokio::task::yield_now().await;
            if !link.is_connected() {
                return Err(unreachable("it has closed the connection"));
            }
            if link.looked_at.elapsed() >= CHECK_INTERVAL {
                loss::check(link).await?;
            }
            Ok(())
        })
    }
}
