//! A NATS JetStream subject as an outlet.

mod connect;
mod connection;
mod loss;
mod publish;

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::runtime::Runtime;

use self::connection::StreamConnection;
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
    connection: Mutex<Option<StreamConnection>>,
    /// Declared last, so that it is dropped after the connection, whose tasks run on it.
    runtime: Runtime,
}

fn unreachable(why: impl Display) -> io::Error {
    io::Error::new(ErrorKind::NotConnected, format!("the server cannot be reached: {why}"))
}

impl NatsSubject {
    /// It does not yet speak to the server.
    pub fn new(subject: &Subject) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(NatsSubject { subject: subject.clone(), connection: Mutex::default(), runtime })
    }

    /// Runs `work`, connecting first if need be. An error drops the connection.
    fn with_connection<T>(
        &self,
        work: impl AsyncFnOnce(&mut StreamConnection) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut slot = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        let result = self.runtime.block_on(async {
            let mut connection = match slot.take() {
                Some(connection) => connection,
                None => StreamConnection::open(&self.subject).await?,
            };
            work(&mut connection).await.inspect(|_| *slot = Some(connection))
        });
        result.map_err(|it| io::Error::new(it.kind(), format!("{}: {it}", self.subject)))
    }
}

impl Outlet for NatsSubject {
    fn is_taken(&self) -> io::Result<bool> {
        self.with_connection(async |_| Ok(false))
    }

    fn resume(&self, last: Option<Receipt>) -> io::Result<Resumed> {
        self.with_connection(async |connection| {
            let has_lost = loss::resume(connection, last.unwrap_or_default().into()).await?;
            Ok(Resumed { receipt: connection.last.into(), has_lost })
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
        self.with_connection(async |connection| {
            // This also refreshes the stream's info. If it has been given replicas, another
            // publishing method is needed.
            loss::check(connection).await?;
            Ok((publish::some(connection, events).await?, connection.last.into()))
        })
    }

    fn probe(&self) -> io::Result<()> {
        self.with_connection(async |connection| {
            // The runtime has no thread of its own. Yield, so that the connection's task can run
            // and notice a closed socket.
            tokio::task::yield_now().await;
            if !connection.is_connected() {
                return Err(unreachable("it has closed the connection"));
            }
            if connection.refreshed_at.elapsed() >= CHECK_INTERVAL {
                loss::check(connection).await?;
            }
            Ok(())
        })
    }
}
