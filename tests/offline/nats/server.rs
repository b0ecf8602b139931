//! A model of a JetStream server with one stream, on loopback. It has the habits of real servers
//! that a test could not otherwise bring about at will.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

type Headers = HashMap<String, String>;

pub struct Message {
    /// Another publisher's message has none.
    pub id: Option<String>,
    pub payload: Vec<u8>,
}

#[derive(Default)]
pub struct Stream {
    pub messages: Vec<Message>,
    /// Seconds after the start of 2026.
    pub created: u8,
    pub is_replicated: bool,
    /// Whether a blocked ID gets the error of a current server, or the acknowledgement of 2.10.
    pub is_current: bool,
    pub allows_atomic: bool,
    /// IDs that the leader has seen, and has not stored.
    pub blocked: HashSet<String>,
    /// A message with a blocked ID, which is stored just after the next one that is sent.
    pub on_its_way: Option<Message>,
    /// Another publisher's message comes before each third one that is sent.
    pub is_shared: bool,
    /// The message with this payload is refused once, as by a stream that is full.
    pub refuses: Option<Vec<u8>>,
    /// It gives no stored message back, as a work queue whose messages have been consumed.
    pub is_consumed: bool,
    /// A new leader's description lacks this many messages, and one fewer each time.
    pub leader_lag: usize,
    /// The description comes from a replica that lacks this many messages.
    pub replica_lag: usize,
    /// The leader has not heard from its replicas for a while.
    pub lacks_quorum: bool,
    /// The cluster answers that it has no leader.
    pub is_electing: bool,
    /// How many messages have asked for an acknowledgement.
    pub requests: usize,
    /// How many have named the one before them.
    pub chained: usize,
    pub uncommitted: Vec<Message>,
}

fn error(code: u32, description: &str) -> Value {
    json!({"error": {"code": 400, "err_code": code, "description": description}})
}

impl Stream {
    pub fn add_foreign_message(&mut self) {
        self.messages.push(Message { id: None, payload: b"noise".to_vec() });
    }

    fn sequence_of(&self, id: &String) -> Option<usize> {
        self.messages.iter().position(|it| it.id.as_ref() == Some(id)).map(|at| at + 1)
    }

    fn describe(&self) -> Value {
        let time = format!("2026-01-01T00:00:{:02}Z", self.created);
        let peers: &[&str] = match (self.is_replicated, self.replica_lag) {
            (false, _) => &[],
            (true, 0) => &["b", "c"],
            (true, _) => &["a", "c"],
        };
        let silence_ns: u64 = if self.lacks_quorum { 6_000_000_000 } else { 0 };
        let peer = |name| json!({"name": name, "current": true, "active": silence_ns});
        json!({
            "created": time,
            "config": {
                "name": "changes", "subjects": ["events"], "retention": "limits", "discard": "old",
                "max_consumers": -1, "max_msgs": -1, "max_bytes": -1, "max_age": 0,
                "max_msgs_per_subject": -1, "storage": "file", "num_replicas": peers.len() + 1,
                "allow_atomic": self.allows_atomic,
            },
            "state": {
                "messages": 0, "bytes": 0, "first_seq": 1, "first_ts": time, "last_ts": time,
                "last_seq": self.messages.len() - self.leader_lag - self.replica_lag,
                "consumer_count": 0,
            },
            "cluster": {"leader": "a", "replicas": peers.iter().map(peer).collect::<Vec<_>>()},
        })
    }

    fn get(&self, request: &[u8]) -> Value {
        let sequence = serde_json::from_slice::<Value>(request).unwrap()["seq"].as_u64().unwrap();
        match self.messages.get(sequence as usize - 1).filter(|_| !self.is_consumed) {
            None => error(10037, "no message found"),
            Some(message) => json!({"message": {
                "subject": "events", "seq": sequence, "time": "2026-01-01T00:00:00Z",
                "data": BASE64_STANDARD.encode(&message.payload),
            }}),
        }
    }

    fn commit_atomic(&mut self) -> Value {
        let group = std::mem::take(&mut self.uncommitted);
        let is_known = |id| self.sequence_of(id).is_some() || self.blocked.contains(id);
        if group.iter().filter_map(|it| it.id.as_ref()).any(is_known) {
            return error(10201, "atomic publish batch contains duplicate message id");
        }
        let count = group.len();
        self.messages.extend(group);
        json!({"stream": "changes", "seq": self.messages.len(), "count": count})
    }

    fn store(&mut self, headers: &Headers, payload: Vec<u8>) -> Value {
        let id = headers.get("Nats-Msg-Id");
        if self.allows_atomic && headers.contains_key("Nats-Batch-Id") {
            self.uncommitted.push(Message { id: id.cloned(), payload });
            let is_last = headers.contains_key("Nats-Batch-Commit");
            return if is_last { self.commit_atomic() } else { Value::Null };
        }
        if let Some(id) = id {
            match self.sequence_of(id).or(self.blocked.contains(id).then_some(0)) {
                Some(0) if self.is_current => {
                    return error(10158, "duplicate message id is in process");
                }
                Some(seq) => return json!({"stream": "changes", "seq": seq, "duplicate": true}),
                None => self.blocked.extend(self.is_replicated.then(|| id.clone())),
            }
        }
        if self.is_shared && self.requests.is_multiple_of(3) {
            self.add_foreign_message();
        }
        if let Some(expected) = headers.get("Nats-Expected-Last-Msg-Id") {
            self.chained += 1;
            if self.messages.last().and_then(|it| it.id.as_ref()) != Some(expected) {
                return error(10070, "wrong last msg ID");
            }
        }
        if self.refuses.take_if(|it| *it == payload).is_some() {
            return error(10077, "maximum messages exceeded");
        }
        self.messages.push(Message { id: id.cloned(), payload });
        json!({"stream": "changes", "seq": self.messages.len()})
    }

    fn answer(&mut self, subject: &str, headers: &Headers, payload: Vec<u8>) -> Value {
        match subject {
            _ if self.is_electing => error(10008, "JetStream system temporarily unavailable"),
            "$JS.API.STREAM.NAMES" => json!({"total": 1, "streams": ["changes"]}),
            "$JS.API.STREAM.INFO.changes" => {
                let description = self.describe();
                self.leader_lag = self.leader_lag.saturating_sub(1);
                description
            }
            "$JS.API.STREAM.MSG.GET.changes" => self.get(&payload),
            "events" => {
                let reply = self.store(headers, payload);
                self.messages.extend(self.on_its_way.take());
                reply
            }
            _ => panic!("a request to {subject}"),
        }
    }
}

pub struct Server {
    pub port: u16,
    stream: Arc<Mutex<Stream>>,
}

impl Server {
    pub fn start(stream: Stream) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let stream = Arc::new(Mutex::new(stream));
        let served = stream.clone();
        std::thread::spawn(move || {
            for socket in listener.incoming() {
                let stream = served.clone();
                std::thread::spawn(move || serve(&socket?, &stream));
            }
        });
        Server { port, stream }
    }

    pub fn stream(&self) -> MutexGuard<'_, Stream> {
        self.stream.lock().unwrap()
    }
}

/// Speaks as much of the NATS protocol as requests and their replies take.
fn serve(mut socket: &TcpStream, stream: &Mutex<Stream>) -> io::Result<()> {
    socket.set_nodelay(true)?;
    socket.write_all(b"INFO {\"headers\":true,\"max_payload\":1048576,\"proto\":1}\r\n")?;
    let (mut reader, mut subscription) = (BufReader::new(socket), String::new());
    while let Some(line) = reader.by_ref().lines().next().transpose()? {
        let (subject, reply_to, header_bytes, bytes) = match line.split(' ').collect::<Vec<_>>()[..]
        {
            ["PUB", subject, ref reply_to @ .., bytes] => (subject, reply_to.concat(), "0", bytes),
            ["HPUB", subject, ref reply_to @ .., header_bytes, bytes] => {
                (subject, reply_to.concat(), header_bytes, bytes)
            }
            ["SUB", _, id] => {
                subscription = id.into();
                continue;
            }
            ["PING"] => {
                socket.write_all(b"PONG\r\n")?;
                continue;
            }
            _ => continue,
        };
        let mut head = vec![0; bytes.parse().unwrap()];
        reader.read_exact(&mut head)?;
        reader.read_exact(&mut [0; 2])?;
        let payload = head.split_off(header_bytes.parse().unwrap());
        let headers = str::from_utf8(&head).unwrap().lines().filter_map(|it| it.split_once(": "));
        let headers = headers.map(|(name, value)| (name.into(), value.into())).collect();
        let reply = {
            let mut stream = stream.lock().unwrap();
            stream.requests += usize::from(subject == "events" && !reply_to.is_empty());
            stream.answer(subject, &headers, payload).to_string()
        };
        if !reply_to.is_empty() {
            let frame = format!("MSG {reply_to} {subscription} {}\r\n{reply}\r\n", reply.len());
            socket.write_all(frame.as_bytes())?;
        }
    }
    Ok(())
}
