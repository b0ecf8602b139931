//! Ending a mount whose owner is frozen. The mount would go on holding the mirror's lock, and no
//! standby could take over.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// `read` gives more than 128 when its time is up, and 1 at the end of its input.
const SCRIPT: &str = r#"while read -r -t 20; status=$?; [ $status = 0 ]; do :; done; [ $status -gt 128 ] && kill -KILL "$1""#;

/// A process that kills another, unless it hears from this one every 20 s.
pub(super) struct DeadMan(Child);

impl DeadMan {
    pub fn start(victim: u32) -> std::io::Result<Self> {
        let mut command = Command::new("bash");
        command
            .args(["-c", SCRIPT, "bricklog-dead-man", &victim.to_string()])
            .env_remove("BASH_ENV");
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        command.process_group(0).spawn().map(DeadMan)
    }

    pub fn reassure(&self) {
        self.0.stdin.as_ref().map(|mut input| input.write_all(b"\n"));
    }
}

impl Drop for DeadMan {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}
