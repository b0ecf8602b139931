//! The near end of a connection: many calls at once over one ssh. A link that has failed is
//! never reconnected: its owner opens a new one.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::num::NonZeroU64;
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
    calls: Mutex<Result<HashMap<u64, Sender<Reply>>, String>>,
    ssh: Mutex<Option<Child>>,
    version: AtomicU32,
    /// How many writes ssh has accepted.
    writes: AtomicU64,
}

/// A call that has been sent.
pub(super) struct Call<'a> {
    link: &'a Link,
    number: u64,
    reply: Receiver<Reply>,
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
struct Wait<'a> {
    link: &'a Link,
    seconds: u64,
    seen_writes: u64,
}

impl<'a> Wait<'a> {
    fn on(link: &'a Link) -> Self {
        Wait { link, seconds: 0, seen_writes: link.shared.writes.load(Ordering::Relaxed) }
    }

    /// Counts another second, and ends the link once the deadline has passed.
    fn tick(&mut self) {
        let Link { outgoing, shared, deadline, .. } = self.link;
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
    fn calls(&self) -> MutexGuard<'_, Result<HashMap<u64, Sender<Reply>>, String>> {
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
            caller.map(|caller| caller.send(reply));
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
            version: 1.into(),
            writes: 0.into(),
        });
        let ((outgoing, messages), (stderr_done, stderr_text)) =
            (bounded(QUEUED_MESSAGES), bounded(1));
        let thread = std::thread::Builder::new;
        let input = Counted(input, shared.clone());
        thread().spawn(move || frames::send_all(input, &messages, bytes_per_second))?;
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

    pub(super) fn with_deadline(mut self, deadline: &'static Deadline) -> Self {
        self.deadline = deadline;
        self
    }

    /// The protocol version that both ends speak. It is known once a call has been answered.
    pub(super) fn version(&self) -> u32 {
        self.shared.version.load(Ordering::SeqCst)
    }

    /// Ends it, so that the far end releases the mirror, though this is not yet dropped.
    pub(super) fn close(&self) {
        self.shared.fail("the link has been replaced".into());
        self.shared.end_ssh();
    }

    pub(super) fn call<T: Payload>(&self, request: &Request) -> io::Result<T> {
        self.begin(request)?.finish()
    }

    pub(super) fn begin(&self, request: &Request) -> io::Result<Call<'_>> {
        let (number, (answer, reply)) =
            (self.next_number.fetch_add(1, Ordering::Relaxed), bounded(1));
        self.shared.calls().iter_mut().for_each(|calls| _ = calls.insert(number, answer.clone()));
        drop(answer);
        let call = Call { link: self, number, reply };
        match call.send(request)? {
            None => Ok(call),
            Some(_) => Err(protocol_error("an answer came before its call")),
        }
    }
}

impl Call<'_> {
    /// Queues `request`. If the call is answered while the queue is full, it returns that reply.
    fn send(&self, request: &Request) -> io::Result<Option<Reply>> {
        let message = postcard::to_stdvec(&(self.number, request)).map_err(io::Error::other)?;
        if message.len() > MAX_REQUEST_BYTES {
            return Err(rustix::io::Errno::TOOBIG.into());
        }
        let mut wait = Wait::on(self.link);
        loop {
            select! {
                send(self.link.outgoing, message) -> sent => return match sent {
                    Ok(()) => Ok(None),
                    // The pipe has closed, and the thread that reads replies is about to learn why.
                    Err(_) => self.receive().map(Some),
                },
                recv(self.reply) -> reply => {
                    return reply.map(Some).map_err(|_| self.link.shared.failure());
                }
                default(TICK) => wait.tick(),
            }
        }
    }

    fn receive(&self) -> io::Result<Reply> {
        let mut wait = Wait::on(self.link);
        loop {
            match self.reply.recv_timeout(TICK) {
                Ok(reply) => return Ok(reply),
                Err(RecvTimeoutError::Timeout) => wait.tick(),
                Err(RecvTimeoutError::Disconnected) => return Err(self.link.shared.failure()),
            }
        }
    }

    /// Returns whether to send more. The far end can reply before the last chunk, because it has
    /// failed or has all that it needs. That reply is kept for [`finish`](Self::finish).
    pub fn send_chunk(&mut self, chunk: Chunk) -> io::Result<bool> {
        let Some(reply) = self.send(&Request::Chunk(chunk))? else { return Ok(true) };
        let (answer, waiting) = bounded(1);
        answer.send(reply).ok();
        self.reply = waiting;
        Ok(false)
    }

    pub fn finish<T: Payload>(self) -> io::Result<T> {
        let say = |text: String| format!("{}: {}", self.link.shared.host, sanitized(&text));
        match self.receive()? {
            Ok(bytes) => postcard::from_bytes(&bytes).map_err(protocol_error),
            Err(RemoteError::Errno(errno)) => Err(io::Error::from_raw_os_error(errno)),
            Err(RemoteError::Raced(why)) => {
                Err(io::Error::new(io::ErrorKind::ResourceBusy, say(why)))
            }
            Err(RemoteError::Other(why)) => Err(io::Error::other(say(why))),
        }
    }
}

/// Text from the far end is printed here. A sound far end has escaped its file names, but a hostile
/// one could send control characters to the operator's terminal.
pub(super) fn sanitized(text: &str) -> String {
    text.chars().take(2000).map(|it| if Escaped::is_hidden(it) { '?' } else { it }).collect()
}

impl Drop for Call<'_> {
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
