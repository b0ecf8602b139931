//! `bricklog prune --volume`: each host prunes its own bricks, and is told what the workers need.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::{Prune, Pruned, worker_hold};
use crate::backends::gluster::glusterd::ListedBrick;
use crate::backends::sources::volume::examine::describe;
use crate::backends::{Ssh, VolumeName};
use crate::cli::ExitStatus;
use crate::cli::input::seconds;
use crate::cli::json::{print_json, with_path};
use crate::cli::terminal;
use crate::format::Escaped;
use crate::upkeep::Hold;
use crate::worker::StateFolder;

/// A worker, and the time from which it needs each brick's log.
struct Worker<'a> {
    state: &'a Path,
    /// `None` for this host.
    host: Option<&'a str>,
    bricks: Vec<(PathBuf, Option<u64>)>,
}

fn full_name(brick: &ListedBrick) -> PathBuf {
    OsString::from_iter([brick.host.as_ref(), ":".as_ref(), &*brick.path]).into()
}

/// Splits `HOST:PATH`, where that is one of the volume's hosts. The host is `None` for this one.
fn located<'a>(typed: &'a Path, bricks: &'a [ListedBrick]) -> (Option<&'a str>, &'a Path) {
    let on = |brick: &'a ListedBrick| {
        let path =
            typed.as_os_str().as_bytes().strip_prefix(brick.host.as_bytes())?.strip_prefix(b":")?;
        Some(((!brick.is_here).then_some(&*brick.host), std::ffi::OsStr::from_bytes(path).as_ref()))
    };
    bricks.iter().find_map(on).unwrap_or((None, typed))
}

/// Runs bricklog on `host`, and returns its output if that `is_expected`.
fn run_on(
    ssh: &Ssh,
    host: &str,
    words: &[OsString],
    is_expected: fn(i32) -> bool,
) -> anyhow::Result<Vec<u8>> {
    let output =
        ssh.run(host, words)?.stdin(Stdio::null()).output().context("ssh cannot be run")?;
    ensure!(
        !output.stdout.starts_with(b"bricklog protocol"),
        "its key may only run `bricklog serve`; run `bricklog prune` there, or give another key with --ssh-option"
    );
    if output.stdout.is_empty() || !output.status.code().is_some_and(is_expected) {
        bail!("{}", Escaped(output.stderr.trim_ascii()));
    }
    Ok(output.stdout)
}

impl<'a> Worker<'a> {
    fn ask(state: &'a Path, all: &'a [ListedBrick], ssh: &Ssh) -> anyhow::Result<Self> {
        let (host, path) = located(state, all);
        let bricks = match host {
            None => {
                let bricks = StateFolder::new(path).status()?.bricks;
                bricks.into_iter().map(|it| (it.brick, it.needs_from)).collect()
            }
            Some(host) => {
                let words = ["status".into(), "--json".into(), "--state".into(), path.into()];
                let status =
                    run_on(ssh, host, &words, |code| code < 2).context(host.to_string())?;
                let status: Value = serde_json::from_slice(&status).context(host.to_string())?;
                let of =
                    |it: &Value| Some((it["brick"].as_str()?.into(), it["needs_from"].as_u64()));
                status["bricks"].as_array().into_iter().flatten().filter_map(of).collect()
            }
        };
        Ok(Worker { state, host, bricks })
    }

    fn hold(&self, brick: &ListedBrick) -> Hold {
        let is_beside = self.host.map_or(brick.is_here, |host| host == brick.host);
        let is_it = |name: &Path| name == full_name(brick) || (is_beside && name == brick.path);
        worker_hold(self.state, self.bricks.iter().find(|(name, _)| is_it(name)).map(|it| it.1))
    }
}

impl Prune {
    pub(super) fn run_on_volume(&self, name: &VolumeName) -> anyhow::Result<ExitStatus> {
        let ssh = self.ssh.ssh();
        let bricks = describe(name, &ssh)?.shape.bricks;
        let workers = self.states.iter().map(|state| Worker::ask(state, &bricks, &ssh));
        let workers = workers.collect::<anyhow::Result<Vec<_>>>()?;
        let (mut objects, mut is_whole) = (Vec::new(), true);
        for brick in &bricks {
            let (name, holds) =
                (full_name(brick), workers.iter().map(|it| it.hold(brick)).collect());
            let host = (!brick.is_here).then_some(&*brick.host);
            let cursors = self.cursors.iter().map(|it| located(it, &bricks));
            let cursors =
                Vec::from_iter(cursors.filter(|it| it.0 == host).map(|it| it.1.to_path_buf()));
            let pruned = match host {
                None => self.prune(brick.path.as_ref(), &cursors, |_| Ok(holds)),
                Some(_) => self.prune_through(&ssh, brick, &cursors, holds),
            };
            match pruned {
                Ok(Pruned::Text(text)) => terminal::print_lines(&format!("{}:{text}", brick.host))?,
                Ok(Pruned::Json(object)) => objects.push(with_path(object, "brick", &name)),
                Err(error) => {
                    terminal::complain(format_args!("{}: {error:#}", Escaped::path(&name)));
                    objects.push(with_path(json!({"error": format!("{error:#}")}), "brick", &name));
                    is_whole = false;
                }
            }
        }
        if self.json {
            print_json(&objects.into())?;
        }
        Ok(ExitStatus::well_if(is_whole))
    }

    fn prune_through(
        &self,
        ssh: &Ssh,
        brick: &ListedBrick,
        cursors: &[PathBuf],
        holds: Vec<Hold>,
    ) -> anyhow::Result<Pruned> {
        let before = format!("--before={}", crate::journal::Utc(seconds(self.before)));
        let mut words = vec!["prune".into(), brick.path.clone(), before.into()];
        for Hold { consumer, needs } in holds {
            let time = needs.map_or(String::new(), |time| time.to_string());
            words.push(format!("--hold={time}:{consumer}").into());
        }
        words.extend(cursors.iter().flat_map(|it| ["--cursor".into(), it.into()]));
        words.extend(self.glusterfind.iter().flat_map(|it| ["--glusterfind".into(), it.into()]));
        words.extend(
            self.yes.then(|| "--yes".into()).into_iter().chain(self.json.then(|| "--json".into())),
        );
        let output = run_on(ssh, &brick.host, &words, |code| code == 0)?;
        Ok(match self.json {
            true => Pruned::Json(serde_json::from_slice::<serde_json::Map<_, _>>(&output)?.into()),
            false => {
                let is_harmless = |it: &char| *it == '\n' || !it.is_control();
                Pruned::Text(String::from_utf8_lossy(&output).chars().filter(is_harmless).collect())
            }
        })
    }
}
