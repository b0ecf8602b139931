//! The flags of `bricklog sync`, and its config file.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use clap::Args;
use serde::Deserialize;

use super::input::parse_jobs;
use super::terminal::LogFormat;
use super::time::parse_duration;
use crate::backends::{Target, VolumeName};
use crate::format::Escaped;
use crate::mirror::MaxDelete;
use crate::worker::{Primary, Settings};

const MAX_CONFIG_BYTES: u64 = 1 << 20;

/// Where the service looks for config files, and keeps their states.
const SERVICE_FOLDERS: (&str, &str) = ("/etc/bricklog", "/var/lib/bricklog");

#[derive(Args, Clone)]
pub struct SyncArgs {
    /// Read these settings from a TOML file. Flags take precedence
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub flags: Options,
}

impl SyncArgs {
    /// The flags, and the config file as it is now.
    pub fn merged(&self) -> anyhow::Result<Options> {
        let file = self.config.as_deref().map(Options::read).transpose()?;
        Ok(self.flags.clone().or(file.unwrap_or_default()))
    }
}

/// The state folder that a config file names.
pub fn state_in(config: &Path) -> anyhow::Result<PathBuf> {
    let missing = || format!("{}: it has no `state`; give --state", Escaped::path(config));
    Options::read(config)?.state.with_context(missing)
}

/// The flags, and the keys of the config file.
#[derive(Args, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Options {
    /// The volume to mirror
    #[arg(long, value_name = "[HOST:]NAME", conflicts_with = "brick")]
    volume: Option<VolumeName>,
    /// In place of --volume: a brick of a plain or distributed volume; give every one
    #[arg(long, value_name = "DIR")]
    #[serde(alias = "bricks", deserialize_with = "one_or_many")]
    brick: Vec<PathBuf>,
    /// For a mirror: a directory, ssh://[USER@]HOST[:PORT]/PATH, gluster://HOST/VOLUME,
    /// gluster+ssh://[USER@]HOST[:PORT]/VOLUME or s3://BUCKET/PREFIX. For events:
    /// nats://HOST[:PORT]/SUBJECT or jsonl:FILE
    #[arg(long, value_name = "DEST")]
    to: Option<PathBuf>,
    /// The folder that holds the worker's progress
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// Apply what is finished now, and exit
    #[arg(long)]
    pub once: bool,
    /// How many files to work on at once [default: two for each core, at most 16]
    #[arg(long, short, value_name = "N", value_parser = parse_jobs)]
    jobs: Option<NonZeroUsize>,
    /// List what would change, and change nothing
    #[arg(long)]
    #[serde(alias = "dry_run")]
    pub dry_run: bool,
    /// Leave out a name anywhere, or with a slash, a path from the top; may be repeated
    #[arg(long, value_name = "GLOB")]
    #[serde(deserialize_with = "one_or_many")]
    exclude: Vec<String>,
    /// Mirror only this directory of the volume, as the destination's top
    #[arg(long, value_name = "PATH")]
    subdir: Option<PathBuf>,
    /// Wait while another worker holds the destination, and take over when none does
    #[arg(long)]
    standby: bool,
    /// Mirror a promoted secondary back into its old primary, and keep what that had not sent
    #[arg(long)]
    failback: bool,
    /// Keep what is deleted on the volume
    #[arg(long)]
    #[serde(alias = "ignore_deletes")]
    ignore_deletes: bool,
    /// Leave out user.* and security.* xattrs
    #[arg(long)]
    #[serde(alias = "no_xattrs")]
    no_xattrs: bool,
    /// Leave out POSIX ACLs
    #[arg(long)]
    #[serde(alias = "no_acls")]
    no_acls: bool,
    /// Leave out owners and groups, and with them files' setuid and setgid bits
    #[arg(long)]
    #[serde(alias = "no_owner")]
    no_owner: bool,
    /// Take over a destination that is not empty, or rebuild a lost state. What is already right
    /// is kept, and what the volume lacks is deleted
    #[arg(long)]
    pub adopt: bool,
    /// Take over from a stopped stock geo-replication pair, and keep its marks up to date
    #[arg(long)]
    #[serde(alias = "resume_georep")]
    resume_georep: bool,
    /// Begin a new stream of events now, and not with the oldest changelog
    #[arg(long)]
    #[serde(alias = "from_now")]
    from_now: bool,
    /// Scan the bricks this often for changes that no changelog tells of, such as fallocate: 1d,
    /// 6h, 30m or a number of seconds; 0 or off is never [default: off]
    #[arg(long, value_name = "DURATION")]
    rescan: Option<Period>,
    /// Keep what the mirror removes or overwrites for this long, for `restore`: 7d, 12h. The mirror
    /// remembers it. 0 drops what is kept, and keeps nothing
    #[arg(long, value_name = "DURATION")]
    keep: Option<Period>,
    /// Make removals wait for `bricklog allow`, once more than this many names, or this share of
    /// them, would go within an hour [default: off]
    #[arg(long, value_name = "N|N%")]
    #[serde(alias = "max_delete")]
    max_delete: Option<Limit>,
    /// The path of bricklog on other hosts [default: bricklog]
    #[arg(long, value_name = "PATH")]
    #[serde(alias = "remote_command")]
    remote_command: Option<String>,
    /// An option for ssh, as KEY=VALUE or as a flag such as '-i FILE'; may be repeated
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    #[serde(alias = "ssh_option", alias = "ssh-options", deserialize_with = "one_or_many")]
    ssh_option: Vec<String>,
    /// The most to send over ssh in a second: a number of KiB, or with K, M or G; 0 is no limit
    #[arg(long, value_name = "RATE")]
    bwlimit: Option<Rate>,
    /// Serve Prometheus metrics at /metrics, and the health at /health. A bare port means loopback
    #[arg(long, value_name = "[HOST:]PORT")]
    pub metrics: Option<Listen>,
    /// How the log on standard error is written [default: text]
    #[arg(long, value_name = "FORMAT")]
    #[serde(alias = "log_format")]
    pub log_format: Option<LogFormat>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Listen(pub SocketAddr);

impl std::str::FromStr for Listen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let address = match text.strip_prefix(':').unwrap_or(text).parse::<u16>() {
            Ok(port) => Some((Ipv4Addr::LOCALHOST, port).into()),
            Err(_) => text.to_socket_addrs().ok().and_then(|mut all| all.next()),
        };
        address.map(Listen).ok_or("expected a port, or HOST:PORT")
    }
}

impl TryFrom<toml::Value> for Listen {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        text_of(&value).parse()
    }
}

/// A number or a string, as a flag would have it.
fn text_of(value: &toml::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// Bytes in a second, written as rsync takes it.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
struct Rate(Option<NonZeroU64>);

impl std::str::FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        let number = text.trim_end_matches(|it: char| it.is_ascii_alphabetic());
        let bits = match &text[number.len()..] {
            "b" => Some(0),
            "" | "k" | "kb" | "kib" => Some(10),
            "m" | "mb" | "mib" => Some(20),
            "g" | "gb" | "gib" => Some(30),
            _ => None,
        };
        let number = number.trim().parse::<f64>().ok().filter(|it| it.is_finite() && *it >= 0.0);
        let bytes = number.zip(bits).map(|(number, bits)| number * f64::from(1 << bits));
        let bytes = bytes.ok_or("expected a rate such as 500K or 20M")?;
        Ok(Rate(NonZeroU64::new(bytes.ceil() as u64)))
    }
}

impl TryFrom<toml::Value> for Rate {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        text_of(&value).parse()
    }
}

/// A length of time, unless that is zero or off.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
struct Period(Option<Duration>);

impl std::str::FromStr for Period {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let period = match &*text.trim().to_ascii_lowercase() {
            "off" | "false" => Duration::ZERO,
            text => parse_duration(text)?,
        };
        Ok(Period(Some(period).filter(|period| !period.is_zero())))
    }
}

impl TryFrom<toml::Value> for Period {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        text_of(&value).parse()
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
struct Limit(Option<MaxDelete>);

impl std::str::FromStr for Limit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        let limit = match text.strip_suffix('%') {
            _ if matches!(&*text, "off" | "false") => return Ok(Limit(None)),
            Some(share) => share
                .trim()
                .parse()
                .ok()
                .filter(|it| (0.0..=100.0).contains(it))
                .map(MaxDelete::Percent),
            None => text.parse().ok().map(MaxDelete::Names),
        };
        limit
            .map(|it| Limit(Some(it)))
            .ok_or("expected a number of names such as 10000, a share such as 5%, or off")
    }
}

impl TryFrom<toml::Value> for Limit {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        text_of(&value).parse()
    }
}

fn one_or_many<'de, D: serde::Deserializer<'de>, T: From<String>>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a list of strings")]
    enum Strings {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Strings::deserialize(from)? {
        Strings::One(one) => vec![one.into()],
        Strings::Many(many) => many.into_iter().map(T::from).collect(),
    })
}

impl Options {
    fn read(file: &Path) -> anyhow::Result<Self> {
        let mut options = Options::parse(file).with_context(|| Escaped::path(file).to_string())?;
        let is_of_service = std::path::absolute(file)?.parent() == Some(SERVICE_FOLDERS.0.as_ref());
        let name = file.file_stem().filter(|_| is_of_service);
        options.state = options.state.or(name.map(|name| Path::new(SERVICE_FOLDERS.1).join(name)));
        Ok(options)
    }

    fn parse(file: &Path) -> anyhow::Result<Self> {
        let mut bytes = Vec::new();
        let limited = &mut std::io::Read::take(std::fs::File::open(file)?, MAX_CONFIG_BYTES + 1);
        std::io::Read::read_to_end(limited, &mut bytes)?;
        ensure!(
            bytes.len() as u64 <= MAX_CONFIG_BYTES,
            "larger than 1 MiB, so it is no config file"
        );
        let text =
            str::from_utf8(&bytes).map_err(|_| anyhow!("not UTF-8 text, as TOML must be"))?;
        let mut options: Options = toml::from_str(text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let number = before.matches('\n').count();
            let line = text.lines().nth(number).unwrap_or_default();
            // The error quotes the line, but not a part that may be secret: an address with a
            // password, or the value of an unknown key.
            let is_ours = !error.message().starts_with("unknown field");
            let secret_at = match line.find("://").filter(|_| line.contains('@')) {
                Some(at) => Some(at + "://".len()),
                None => line.find('=').filter(|_| !is_ours).map(|at| at + 1),
            };
            let line = secret_at.map_or(line.into(), |at| format!("{}…", &line[..at]));
            let line: String = line.chars().take(60).collect();
            let (line, why) = (Escaped(line.as_bytes()), Escaped(error.message().as_bytes()));
            anyhow!("line {} (`{line}`): {why}", number + 1)
        })?;
        options
            .jobs
            .map(|jobs| parse_jobs(&jobs.to_string()))
            .transpose()
            .map_err(|why| anyhow!("jobs: {why}"))?;
        // A relative path must mean the same wherever the worker is started.
        let folder = file.parent().unwrap_or(file);
        let is_path =
            |to: &&mut PathBuf| matches!(Target::parse(to.as_ref()), Ok(Target::Directory(_)));
        if let Some(to) = options.to.as_mut().filter(is_path) {
            Target::require_local(to, folder).context("to")?;
        }
        for path in options
            .brick
            .iter_mut()
            .chain(options.to.iter_mut().filter(is_path))
            .chain(&mut options.state)
        {
            ensure!(!path.as_os_str().is_empty(), "a path is empty");
            *path = folder.join(&path);
        }
        if let Some(to) = &mut options.to
            && let Ok(Target::Jsonl(path)) = Target::parse(to.as_ref())
        {
            *to = Target::Jsonl(folder.join(path)).to_os_string().into();
        }
        Ok(options)
    }

    fn or(self, file: Options) -> Self {
        let is_given = self.volume.is_some() || !self.brick.is_empty();
        Options {
            volume: if is_given { self.volume } else { file.volume },
            brick: if is_given { self.brick } else { file.brick },
            to: self.to.or(file.to),
            state: self.state.or(file.state),
            once: self.once || file.once,
            jobs: self.jobs.or(file.jobs),
            dry_run: self.dry_run || file.dry_run,
            exclude: [file.exclude, self.exclude].concat(),
            ignore_deletes: self.ignore_deletes || file.ignore_deletes,
            no_xattrs: self.no_xattrs || file.no_xattrs,
            no_acls: self.no_acls || file.no_acls,
            no_owner: self.no_owner || file.no_owner,
            adopt: self.adopt || file.adopt,
            resume_georep: self.resume_georep || file.resume_georep,
            from_now: self.from_now || file.from_now,
            rescan: self.rescan.or(file.rescan),
            subdir: self.subdir.or(file.subdir),
            standby: self.standby || file.standby,
            failback: self.failback || file.failback,
            keep: self.keep.or(file.keep),
            max_delete: self.max_delete.or(file.max_delete),
            metrics: self.metrics.or(file.metrics),
            log_format: self.log_format.or(file.log_format),
            remote_command: self.remote_command.or(file.remote_command),
            ssh_option: [self.ssh_option, file.ssh_option].concat(),
            bwlimit: self.bwlimit.or(file.bwlimit),
        }
    }

    pub fn settings(self) -> anyhow::Result<Settings> {
        let missing = |flag| format!("--{flag} is needed, as a flag or in the --config file");
        let primary = match (self.volume, self.brick.is_empty()) {
            (Some(name), true) => Primary::Volume(name),
            (None, false) => Primary::Bricks(self.brick),
            (None, true) => bail!(missing("volume or --brick")),
            (Some(_), false) => bail!("the --config file has both `volume` and `brick`"),
        };
        let (to, state) = (self.to.context(missing("to"))?, self.state.context(missing("state"))?);
        let to = Target::parse(to.as_ref()).context("--to")?;
        let rate = self.bwlimit.and_then(|Rate(rate)| rate);
        let is_remote = matches!(to, Target::RemoteDirectory(..) | Target::RemoteVolume(..));
        ensure!(
            is_remote || rate.is_none(),
            "--bwlimit takes an ssh:// or gluster+ssh:// destination"
        );
        let mut settings = Settings::new(primary, to, state);
        settings.jobs = self.jobs.unwrap_or(settings.jobs);
        settings.exclude = self.exclude;
        settings.ignore_deletes = self.ignore_deletes;
        settings.no_xattrs = self.no_xattrs;
        settings.no_acls = self.no_acls;
        settings.no_owner = self.no_owner;
        settings.adopt = self.adopt;
        settings.from_now = self.from_now;
        settings.rescan = self.rescan.and_then(|Period(period)| period);
        settings.keep = self.keep.map(|Period(period)| period.unwrap_or_default());
        settings.max_delete = self.max_delete.and_then(|Limit(limit)| limit);
        (settings.subdir, settings.standby, settings.failback) =
            (self.subdir, self.standby, self.failback);
        settings.resume_georep = self.resume_georep;
        settings.ssh.remote_command = self.remote_command.unwrap_or(settings.ssh.remote_command);
        (settings.ssh.options, settings.ssh.bytes_per_second) = (self.ssh_option, rate);
        Ok(settings)
    }
}
