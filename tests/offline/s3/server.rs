//! An HTTP server in front of a [`Bucket`], with a hook that can spoil any reply.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use super::bucket::Bucket;

#[derive(Clone)]
pub struct Request {
    pub method: String,
    /// The path, less `/bucket/`.
    pub key: String,
    pub query: BTreeMap<String, String>,
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Request {
    /// S3's name for it.
    pub fn action(&self) -> &'static str {
        let is_copy = self.headers.contains_key("x-amz-copy-source");
        match (self.method.as_str(), self.query.contains_key("uploadId"), is_copy) {
            ("GET", ..) if self.query.contains_key("list-type") => "ListObjects",
            ("GET", ..) => "GetObject",
            ("HEAD", ..) => "HeadObject",
            ("PUT", false, false) => "PutObject",
            ("PUT", false, true) => "CopyObject",
            ("PUT", true, false) => "UploadPart",
            ("PUT", true, true) => "UploadPartCopy",
            ("POST", false, _) => "CreateMultipartUpload",
            ("POST", true, _) => "CompleteMultipartUpload",
            ("DELETE", true, _) => "AbortMultipartUpload",
            _ => "DeleteObject",
        }
    }

    /// The access key's ID, if it is signed.
    pub fn signer(&self) -> Option<&str> {
        self.query.get("X-Amz-Credential")?.split('/').next()
    }
}

#[derive(Clone)]
pub struct Reply {
    pub status: u16,
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Reply { status, headers: BTreeMap::new(), body: body.into() }
    }

    pub fn error(status: u16, code: &str) -> Self {
        // Amazon's errors repeat the key, even with characters that XML forbids.
        let fields = format!("<Code>{code}</Code><Message>No.</Message><Key>&#x1;</Key>");
        Reply::new(status, format!("<?xml version=\"1.0\"?>\n  <Error>{fields}</Error>"))
    }

    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.insert(name.into(), value.to_string());
        self
    }
}

type Hook = Box<dyn FnMut(&Request, &mut Bucket) -> Option<Reply> + Send>;

#[derive(Default)]
pub struct State {
    pub bucket: Bucket,
    pub requests: Vec<Request>,
    hook: Option<Hook>,
}

#[derive(Clone)]
pub struct Server(Arc<Mutex<State>>);

impl Server {
    pub fn start(listener: TcpListener) -> Self {
        let server = Server(Arc::default());
        let accepting = server.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = accepting.clone();
                std::thread::spawn(move || server.serve(&stream));
            }
        });
        server
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// From now on, the bucket gets only the requests for which `hook` has no reply.
    pub fn hook(&self, hook: impl FnMut(&Request, &mut Bucket) -> Option<Reply> + Send + 'static) {
        let mut state = self.state();
        state.hook = Some(Box::new(hook));
        state.requests.clear();
    }

    /// Gives `reply` to the next `times` requests of this action, and does not carry them out.
    pub fn fail(&self, action: &'static str, mut times: usize, reply: Reply) {
        self.hook(move |request, _| {
            let is_hit = request.action() == action && times > 0;
            times -= usize::from(is_hit);
            is_hit.then(|| reply.clone())
        });
    }

    /// How many requests of this action have come since the hook was set.
    pub fn count(&self, action: &str) -> usize {
        self.state().requests.iter().filter(|it| it.action() == action).count()
    }

    /// Each object outside `.bricklog/`, as `KEY=CONTENT`.
    pub fn objects(&self) -> Vec<String> {
        let state = self.state();
        let objects = state.bucket.objects.iter().filter(|(key, _)| !key.starts_with(".bricklog/"));
        objects.map(|(key, it)| format!("{key}={}", String::from_utf8_lossy(&it.bytes))).collect()
    }

    fn serve(&self, mut stream: &TcpStream) -> io::Result<()> {
        let mut input = BufReader::new(stream);
        stream.set_nodelay(true)?;
        while let Some(request) = read_request(&mut input) {
            let mut reply = {
                let State { bucket, requests, hook } = &mut *self.state();
                requests.push(request.clone());
                let spoiled = hook.as_mut().and_then(|hook| hook(&request, bucket));
                spoiled.unwrap_or_else(|| bucket.answer(&request))
            };
            let length = reply.body.len().to_string();
            let is_whole =
                *reply.headers.entry("content-length".into()).or_insert(length.clone()) == length;
            let fields = reply.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n"));
            let head = format!("HTTP/1.1 {} -\r\n{}\r\n", reply.status, String::from_iter(fields));
            stream.write_all(head.as_bytes())?;
            if request.method != "HEAD" {
                stream.write_all(&reply.body)?;
                if !is_whole {
                    break;
                }
            }
        }
        Ok(())
    }
}

pub fn decoded(text: &str) -> String {
    let mut pieces = text.split('%');
    let mut bytes = Vec::from(pieces.next().unwrap());
    for piece in pieces {
        bytes.push(u8::from_str_radix(&piece[..2], 16).unwrap());
        bytes.extend(piece[2..].bytes());
    }
    String::from_utf8(bytes).unwrap()
}

fn read_request(input: &mut BufReader<&TcpStream>) -> Option<Request> {
    let mut lines = input.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next()?;
    let pair = |line: String| line.split_once(": ").map(|(a, b)| (a.to_lowercase(), b.to_owned()));
    let headers: BTreeMap<_, _> = lines.filter_map(pair).collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |it| it.parse().unwrap())];
    input.read_exact(&mut body).ok()?;
    let (method, target) = first.strip_suffix(" HTTP/1.1")?.split_once(' ')?;
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let query = query.split('&').filter_map(|pair| pair.split_once('='));
    let query = query.map(|(name, value)| (name.into(), decoded(value))).collect();
    let key = decoded(path.strip_prefix("/bucket/").unwrap_or(path));
    Some(Request { method: method.into(), key, query, headers, body })
}
