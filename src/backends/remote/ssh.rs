//! Running `bricklog serve` on another host, through the system's ssh.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroU64;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use serde::{Deserialize, Serialize};

use crate::backends::Login;

/// How other hosts are reached. Keys, users and host keys are ssh's own business.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ssh {
    /// The ssh to run.
    pub program: PathBuf,
    /// Each is `KEY=VALUE`, as after `-o`, or a flag with its value, such as `-i FILE`.
    pub options: Vec<String>,
    /// The path of bricklog on the other hosts.
    pub remote_command: String,
    /// The most to send to a destination in a second, after compression.
    pub bytes_per_second: Option<NonZeroU64>,
}

impl Default for Ssh {
    fn default() -> Self {
        let (program, remote_command) = ("ssh".into(), "bricklog".into());
        Ssh { program, options: Vec::new(), remote_command, bytes_per_second: None }
    }
}

impl Ssh {
    /// The far shell sees only the quoted path of bricklog. What to open is said in the protocol.
    pub(super) fn command(&self, login: &Login) -> Command {
        self.bricklog_at(login, "serve".as_ref())
    }

    /// Runs bricklog with these arguments on one of a volume's hosts.
    #[cfg(feature = "cli")]
    pub(crate) fn run(&self, host: &str, words: &[OsString]) -> std::io::Result<Command> {
        use std::os::unix::ffi::OsStrExt;
        let quoted = |word: &OsString| {
            let parts = Vec::from_iter(word.as_bytes().split(|&byte| byte == b'\''));
            [b"'", &parts.join(&br"'\''"[..])[..], b"'"].concat()
        };
        let line = Vec::from_iter(words.iter().map(quoted)).join(&b' ');
        let login = Login::of_host(host).map_err(std::io::Error::other)?;
        Ok(self.bricklog_at(&login, OsStr::from_bytes(&line)))
    }

    /// The far shell reads `arguments` as they are.
    fn bricklog_at(&self, login: &Login, arguments: &OsStr) -> Command {
        let mut command = Command::new(&self.program);
        // ssh takes an option's first value. The address is about this host alone, so it comes first.
        command.args(login.port().iter().flat_map(|port| ["-p".into(), port.to_string()]));
        command.args(login.user().iter().flat_map(|user| ["-l", user]));
        for option in &self.options {
            match option.starts_with('-') {
                true => command.args(option.splitn(2, ' ').map(str::trim_start)),
                false => command.args(["-o", option]),
            };
        }
        // These come last, so that the operator's own options override them.
        command.args(["-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10"]);
        let (home, path) = match self.remote_command.strip_prefix("~/") {
            Some(path) => ("~/", path),
            None => ("", &self.remote_command[..]),
        };
        let mut line = OsString::from(format!("{home}'{}' ", path.replace('\'', r"'\''")));
        line.push(arguments);
        command.args(["--", login.host()]).arg(line);
        // Ctrl-C goes to the whole process group, and would end ssh before the last commit.
        command.process_group(0);
        command
    }
}
