//! The near end of a connection: many calls at once over one ssh. A link that has failed is
//! never reconnected: its owner opens a new one.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::num::NonZeroU64;
use std::ops::Deref;
use std::os::fd::AsFd;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, select};
use hashbrown::HashMap;

use super::Ssh;
use super::wire::frames::{self, MessageReader, SilenceTimeout};
use super::wire::messages::{
    Chunk, MAX_REPLY_BYTES, MAX_REQUEST_BYTES, Payload, RemoteError, Reply, Request,
};
use super::wire::protocol_error;
use crate::backends::Login;
use crate::backends::deadline::Deadline;
use crate::calls::{TICK, progress};
use crate::format::Escaped;

const QUEUED_MESSAGES: usize = 128;
const KEPT_ERROR_LINES: usize = 20;
/// How long ssh gets to exit by itself, and to print why, before it is killed.
const SSH_EXIT_GRACE: Duration = Duration::from_millis(500);
/// The heartbeat goes on while the far end's disk hangs, so each call has a deadline too. It is
/// longer than that of a mount at the far end, whose error says more.
static CALL: Deadline = Deadline::new(900);

pub(in crate::backends) struct Link {
    outgoing: Sender<Vec<u8>>,
    shared: Arc<Shared>,
    next_number: AtomicU64,
    deadline: &'static Deadline,
}

struct Shared {
    host: String,
    /// The calls that wait for an answer, or why none will come.
    calls: Mutex<Result<Callers, String>>,
    ssh: Mutex<Option<Child>>,
    version: AtomicU32,
    /// How many writes ssh has accepted.
    writes: AtomicU64,
    /// The least that a call has taken.
    quickest_micros: AtomicU64,
    /// The most that is sent; zero is no limit.
    bytes_per_second: AtomicU64,
}

/// By the number of the call: when it began, and where its reply goes.
type Callers = HashMap<u64, (Instant, Sender<TimedReply>)>;
/// With how long the call has taken.
type TimedReply = (Reply, Duration);

/// A call that has been sent.
pub(super) struct Call<L: Deref<Target = Link>> {
    link: L,
    number: u64,
    reply: Receiver<TimedReply>,
    wait: Wait,
    /// How long the far end took, once the reply has been received.
    pub took: Duration,
}

/// The pipe to ssh, which counts its writes.
struct Counted<W>(W, Arc<Shared>);

impl<W: Write> Write for Counted<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|_| _ = self.1.writes.fetch_add(1, Ordering::Relaxed))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// One call's wait, for room to send or for its reply.
struct Wait {
    seconds: u64,
    seen_writes: u64,
    ticked_at: Instant,
}

impl Wait {
    fn on(link: &Link) -> Self {
        let seen_writes = link.shared.writes.load(Ordering::Relaxed);
        Wait { seconds: 0, seen_writes, ticked_at: Instant::now() }
    }

    /// Counts another second if one has gone by, and ends the link once the deadline has passed.
    fn tick(&mut self, Link { outgoing, shared, deadline, .. }: &Link) {
        if self.ticked_at.elapsed() < TICK {
            return;
        }
        self.ticked_at = Instant::now();
        let writes = shared.writes.load(Ordering::Relaxed);
        // On a slow or throttled link, a request can queue for long behind other files' content.
        if std::mem::replace(&mut self.seen_writes, writes) != writes && !outgoing.is_empty() {
            return progress();
        }
        self.seconds += 1;
        let seconds = self.seconds;
        if seconds >= deadline.seconds() {
            shared.fail(format!("it is connected, but has not answered a call for {seconds} s"));
            deadline.missed(seconds);
            shared.end_ssh();
        }
    }
}

impl Shared {
    fn calls(&self) -> MutexGuard<'_, Result<Callers, String>> {
        self.calls.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn failure(&self) -> io::Error {
        let why = self.calls().as_ref().err().cloned().unwrap_or("the link has closed".into());
        io::Error::other(format!("{}: {why}", self.host))
    }

    /// Fails every call, now and later. The first reason stands, since the others follow from it.
    fn fail(&self, why: String) {
        let mut calls = self.calls();
        if calls.is_ok() {
            *calls = Err(why);
        }
    }

    fn dispatch_replies(&self, input: impl Read) -> io::Result<()> {
        let mut reader = MessageReader::open(input, MAX_REPLY_BYTES)?;
        self.version.store(reader.version, Ordering::SeqCst);
        while let Some((number, reply)) = reader.receive::<(u64, Reply)>()? {
            let caller = self.calls().as_mut().ok().and_then(|calls| calls.remove(&number));
            if let Some((began, caller)) = caller {
                let took = began.elapsed();
                self.quickest_micros.fetch_min(took.as_micros() as u64, Ordering::Relaxed);
                caller.send((reply, took)).ok();
            }
        }
        Err(io::Error::other("the link has closed"))
    }

    fn end_ssh(&self) {
        let (mut ssh, began) =
            (self.ssh.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        let Some(ssh) = &mut *ssh else { return };
        while matches!(ssh.try_wait(), Ok(None)) && began.elapsed() < SSH_EXIT_GRACE {
            std::thread::sleep(Duration::from_millis(2));
        }
        ssh.kill().and_then(|()| ssh.wait()).ok();
    }
}

/// The last lines, which is where ssh and the far shell say what went wrong. ssh's warnings about a
/// changed host key or an unprotected private key come many lines before its last.
fn last_error_lines(errors: impl Read) -> String {
    let (mut errors, mut lines) = (BufReader::new(errors), Vec::<String>::new());
    let mut line = Vec::new();
    while errors.by_ref().take(500).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
        lines.drain(..lines.len().saturating_sub(KEPT_ERROR_LINES - 1));
        // ssh draws a box of `@` around a warning.
        let text = Escaped(line.trim_ascii()).to_string();
        lines.extend(
            Some(text.trim_matches(['@', ' ']).into()).filter(|it: &String| !it.is_empty()),
        );
        line.clear();
    }
    lines.join(" ")
}

impl Link {
    /// Starts ssh, and does not wait for it.
    pub fn open(
        ssh: &Ssh,
        login: &Login,
        bytes_per_second: Option<NonZeroU64>,
    ) -> io::Result<Self> {
        let mut command = ssh.command(login);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(|error| {
            io::Error::other(format!("{} cannot be run: {error}", Escaped::path(&ssh.program)))
        })?;
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(input), Some(output), Some(errors)) = pipes else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        Link::over(login.host(), Some(child), (input, output, errors), bytes_per_second)
    }

    /// A link over these pipes to the far end's standard input, output and error. `child` is the ssh
    /// behind them, which is ended with the link.
    pub(super) fn over(
        host: &str,
        child: Option<Child>,
        (input, output, errors): (
            impl Write + Send + 'static,
            impl AsFd + Send + 'static,
            impl Read + Send + 'static,
        ),
        bytes_per_second: Option<NonZeroU64>,
    ) -> io::Result<Self> {
        let (host, calls) = (host.into(), Mutex::new(Ok(HashMap::new())));
        let shared = Arc::new(Shared {
            host,
            calls,
            ssh: child.into(),
            version: 0.into(),
            writes: 0.into(),
            quickest_micros: u64::MAX.into(),
            bytes_per_second: bytes_per_second.map_or(0, NonZeroU64::get).into(),
        });
        let ((outgoing, messages), (stderr_done, stderr_text)) =
            (bounded(QUEUED_MESSAGES), bounded(1));
        let thread = std::thread::Builder::new;
        let (input, writer) = (Counted(input, shared.clone()), shared.clone());
        thread().spawn(move || frames::send_all(input, &messages, &writer.bytes_per_second))?;
        thread().spawn(move || stderr_done.send(last_error_lines(errors)))?;
        let reader = shared.clone();
        thread().spawn(move || {
            let Err(error) = reader.dispatch_replies(SilenceTimeout(output)) else { return };
            reader.end_ssh();
            let stderr =
                stderr_text.recv_timeout(SSH_EXIT_GRACE).ok().filter(|text| !text.is_empty());
            // After a silence, whatever ssh has printed is old, and is not the reason.
            let is_timeout = error.kind() == io::ErrorKind::TimedOut;
            reader.fail(stderr.filter(|_| !is_timeout).unwrap_or(error.to_string()));
        })?;
        Ok(Link { outgoing, shared, next_number: 0.into(), deadline: &CALL })
    }

    pub(super) fn limit_rate(&self, bytes_per_second: Option<NonZeroU64>) {
        let rate = bytes_per_second.map_or(0, NonZeroU64::get);
        self.shared.bytes_per_second.store(rate, Ordering::Relaxed);
    }

    pub(super) fn with_deadline(mut self, deadline: &'static Deadline) -> Self {
        self.deadline = deadline;
        self
    }

    /// The protocol version that both ends speak. It is 0 until the far end has been heard from.
    pub(super) fn version(&self) -> u32 {
        self.shared.version.load(Ordering::SeqCst)
    }

    pub(super) fn round_trip(&self) -> Duration {
        Duration::from_micros(self.shared.quickest_micros.load(Ordering::Relaxed))
    }

    pub(super) fn is_broken(&self) -> bool {
        self.shared.calls().is_err()
    }

    /// An error that the far end has reported.
    pub(super) fn error(&self, error: RemoteError) -> io::Error {
        let say = |text: String| format!("{}: {}", self.shared.host, sanitized(&text));
        match error {
            RemoteError::Errno(errno) => io::Error::from_raw_os_error(errno),
            RemoteError::Raced(why) => io::Error::new(io::ErrorKind::ResourceBusy, say(why)),
            RemoteError::Other(why) => io::Error::other(say(why)),
        }
    }

    /// Ends it, so that the far end releases the mirror, though this is not yet dropped.
    pub(super) fn close(&self) {
        self.shared.fail("the link has been replaced".into());
        self.shared.end_ssh();
    }

    pub(super) fn call<T: Payload>(&self, request: &Request) -> io::Result<T> {
        Call::begin(self, request)?.finish()
    }
}

impl<L: Deref<Target = Link>> Call<L> {
    pub fn begin(link: L, request: &Request) -> io::Result<Self> {
        let (number, (answer, reply)) =
            (link.next_number.fetch_add(1, Ordering::Relaxed), bounded(1));
        if let Ok(calls) = &mut *link.shared.calls() {
            calls.insert(number, (Instant::now(), answer.clone()));
        }
        drop(answer);
        let mut call = Call { wait: Wait::on(&link), link, number, reply, took: Duration::ZERO };
        match call.send(request)? {
            None => Ok(call),
            Some(_) => Err(protocol_error("an answer came before its call")),
        }
    }

    /// Queues `request`. If the call is answered while the queue is full, it returns that reply.
    fn send(&mut self, request: &Request) -> io::Result<Option<Reply>> {
        let message = postcard::to_stdvec(&(self.number, request)).map_err(io::Error::other)?;
        if message.len() > MAX_REQUEST_BYTES {
            return Err(rustix::io::Errno::TOOBIG.into());
        }
        self.wait = Wait::on(&self.link);
        loop {
            select! {
                send(self.link.outgoing, message) -> sent => match sent {
                    Ok(()) => return Ok(None),
                    Err(_) => break,
                },
                recv(self.reply) -> reply => {
                    return reply.map(|it| Some(it.0)).map_err(|_| self.link.shared.failure());
                }
                default(TICK) => self.wait.tick(&self.link),
            }
        }
        // The pipe has closed, and the thread that reads replies is about to learn why.
        self.receive().map(Some)
    }

    fn receive_within(&mut self, patience: Duration) -> Option<io::Result<Reply>> {
        match self.reply.recv_timeout(patience) {
            Ok((reply, took)) => {
                self.took = took;
                Some(Ok(reply))
            }
            Err(RecvTimeoutError::Disconnected) => Some(Err(self.link.shared.failure())),
            Err(RecvTimeoutError::Timeout) => {
                self.wait.tick(&self.link);
                None
            }
        }
    }

    fn receive(&mut self) -> io::Result<Reply> {
        loop {
            if let Some(reply) = self.receive_within(TICK) {
                return reply;
            }
        }
    }

    fn decode<T: Payload>(&self, reply: io::Result<Reply>) -> io::Result<T> {
        let bytes = reply?.map_err(|error| self.link.error(error))?;
        postcard::from_bytes(&bytes).map_err(protocol_error)
    }

    /// Returns whether to send more. The far end can reply before the last chunk, because it has
    /// failed or has all that it needs. That reply is kept for [`finish`](Self::finish).
    pub fn send_chunk(&mut self, chunk: Chunk) -> io::Result<bool> {
        let Some(reply) = self.send(&Request::Chunk(chunk))? else { return Ok(true) };
        let (answer, waiting) = bounded(1);
        answer.send((reply, self.took)).ok();
        self.reply = waiting;
        Ok(false)
    }

    /// The result, if it comes within `patience`. It is given only once.
    pub fn poll<T: Payload>(&mut self, patience: Duration) -> Option<io::Result<T>> {
        self.receive_within(patience).map(|reply| self.decode(reply))
    }

    pub fn finish<T: Payload>(mut self) -> io::Result<T> {
        let reply = self.receive();
        self.decode(reply)
    }
}

/// Text from the far end is printed here. A sound far end has escaped its file names, but a hostile
/// one could send control characters to the operator's terminal.
pub(super) fn sanitized(text: &str) -> String {
    text.chars().take(2000).map(|it| if Escaped::is_hidden(it) { '?' } else { it }).collect()
}

impl<L: Deref<Target = Link>> Drop for Call<L> {
    fn drop(&mut self) {
        self.link.shared.calls().iter_mut().for_each(|calls| _ = calls.remove(&self.number));
    }
}

impl Drop for Link {
    /// Closing its input lets the far end release the mirror before another link asks for it.
    fn drop(&mut self) {
        self.outgoing = bounded(0).0;
        self.shared.end_ssh();
    }
}
