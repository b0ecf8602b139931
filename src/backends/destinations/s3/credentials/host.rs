//! The variables, files, programs and HTTP that reqsign needs. Each call blocks, so that no async
//! runtime is needed.

use std::process::{Command, Stdio};
use std::time::Duration;

use bytes::Bytes;
use reqsign_core::{
    CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, Result, StaticEnv,
};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use rustix::process::{Pid, Signal, kill_process};
use ureq::Agent;
use ureq::http::{Request, Response};

use crate::backends::destinations::s3::transport;

/// How long to wait for a metadata service. A host without one may wait this long to find that it
/// has no credentials.
const LOCAL_TIMEOUT: Duration = Duration::from_secs(2);
const REMOTE_TIMEOUT: Duration = Duration::from_secs(30);
const PROGRAM_TIMEOUT: Duration = Duration::from_secs(60);

/// Everything but HTTP, which depends on the source.
pub(super) fn context() -> Context {
    // An empty variable counts as unset. reqsign's own reader would panic at one that is not UTF-8.
    let envs = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        .filter(|(name, value)| name.starts_with("AWS_") && !value.is_empty())
        .collect();
    Context::new()
        .with_env(StaticEnv { home_dir: std::env::home_dir(), envs })
        .with_file_read(Files)
        .with_command_execute(Programs)
        .with_crypto(RustCryptoProvider::new())
}

#[derive(Debug)]
struct Files;

impl FileRead for Files {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        std::fs::read(path).map_err(|error| Error::config_invalid(format!("{path}: {error}")))
    }
}

#[derive(Debug)]
struct Programs;

impl CommandExecute for Programs {
    async fn command_execute(&self, program: &str, arguments: &[&str]) -> Result<CommandOutput> {
        let failed = |why: String| Error::config_invalid(format!("{program}: {why}"));
        let mut command = Command::new(program);
        // The program's standard error is discarded: it could hold a secret, which would end up in
        // the log and in the state.
        command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let child = command.spawn().map_err(|error| failed(error.to_string()))?;
        let (pid, (done, finished)) = (Pid::from_child(&child), crossbeam_channel::bounded(1));
        std::thread::spawn(move || done.send(child.wait_with_output()));
        let Ok(output) = finished.recv_timeout(PROGRAM_TIMEOUT) else {
            kill_process(pid, Signal::KILL).ok();
            return Err(failed("it does not finish".into()).set_retryable(true));
        };
        let output = output.map_err(|error| failed(error.to_string()))?;
        if !output.status.success() {
            return Err(failed(format!("{}; run it by hand to see why", output.status)));
        }
        Ok(CommandOutput { status: 0, stdout: output.stdout, stderr: Vec::new() })
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Http {
    /// To a container's or an instance's metadata service. No proxy is used: it would see the keys,
    /// or fetch those of its own host.
    Local,
    Remote,
}

impl HttpSend for Http {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let config = transport::config(request.uri().scheme_str().unwrap_or_default())?;
        let config = match self {
            Http::Local => config.proxy(None).timeout_global(Some(LOCAL_TIMEOUT)),
            Http::Remote => config.timeout_global(Some(REMOTE_TIMEOUT)),
        };
        let host = request.uri().host().unwrap_or_default().to_owned();
        let unreachable = |error| {
            let why = transport::unreachable(&host, error).error.to_string();
            Error::unexpected(why).set_retryable(true)
        };
        let (agent, (head, body)) = (Agent::from(config.build()), request.into_parts());
        let sent = match body.is_empty() {
            true => agent.run(Request::from_parts(head, ())),
            false => agent.run(Request::from_parts(head, &body[..])),
        };
        let (head, mut body) = sent.map_err(unreachable)?.into_parts();
        Ok(Response::from_parts(head, body.read_to_vec().map_err(unreachable)?.into()))
    }
}
