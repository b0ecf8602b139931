//! The credentials in use, and when they are renewed. They are kept only in memory.

mod chain;
mod host;

use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jiff::Timestamp;
pub(super) use reqsign_aws_core::Credential;

use chain::{Chain, CredentialSource};

/// An instance's next credentials are ready at least this long before the old ones expire.
const RENEWAL_MARGIN_SECONDS: i64 = 300;
/// The least time between renewals. Hundreds of threads can want new credentials at once, and the
/// service that issues them is rate-limited.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct Credentials {
    chain: Chain,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    /// Renewals use the source of the first credentials, since another source may be another
    /// identity.
    held: Option<(CredentialSource, Arc<Credential>)>,
    /// When the last renewal ended, and its error.
    last_renewal: Option<(Instant, Option<io::Error>)>,
}

impl Credentials {
    /// Fails if there are none. A service that is only out of reach is asked again later.
    pub fn from_environment() -> io::Result<Self> {
        let chain = Chain::from_environment()?;
        let held = match chain.find() {
            Ok((source, credential)) => Some((source, Arc::new(credential))),
            Err(error) if error.kind() == ErrorKind::NotConnected => None,
            Err(error) => return Err(error),
        };
        Ok(Credentials { chain, cache: Mutex::new(Cache { held, last_renewal: None }) })
    }

    /// A setting of the selected profile. Keys in the environment turn the profile off.
    pub fn profile_setting(&self, name: &str) -> Option<String> {
        self.chain.profile_setting(name).map(Into::into)
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What to sign with at `now`. If a renewal fails, the old ones serve until S3 refuses them.
    pub fn current(&self, now: Timestamp) -> io::Result<Arc<Credential>> {
        let mut cache = self.cache();
        let is_due = cache.held.as_ref().is_none_or(|(_, credential)| {
            let due = |expiry: i64| expiry - RENEWAL_MARGIN_SECONDS <= now.as_second();
            credential.expires_in.is_some_and(|expiry| due(expiry.as_second()))
        });
        let renewed = if is_due { self.renew(&mut cache) } else { Ok(()) };
        match &cache.held {
            Some((_, credential)) => Ok(credential.clone()),
            None => renewed.and(Err(io::Error::other("there are no credentials"))),
        }
    }

    /// Succeeds if there are other credentials than those that S3 has refused with `refusal`.
    pub fn replace(&self, refused: &Credential, refusal: &io::Error) -> io::Result<()> {
        let mut cache = self.cache();
        let unchanged_source = |cache: &Cache| {
            let (source, held) = cache.held.as_ref()?;
            let is_same = held.access_key_id == refused.access_key_id
                && held.secret_access_key == refused.secret_access_key
                && held.session_token == refused.session_token;
            is_same.then_some(*source)
        };
        if unchanged_source(&cache).is_some() {
            let explain = |it: io::Error| io::Error::new(it.kind(), format!("{refusal}, and {it}"));
            self.renew(&mut cache).map_err(explain)?;
        }
        match unchanged_source(&cache) {
            Some(source) => Err(io::Error::other(format!("{refusal}; check {source}"))),
            None => Ok(()),
        }
    }

    /// Repeats the outcome of the last renewal, if that has only just ended.
    fn renew(&self, cache: &mut Cache) -> io::Result<()> {
        if cache.last_renewal.as_ref().is_none_or(|(at, _)| at.elapsed() >= RENEWAL_INTERVAL) {
            let fetched = match cache.held {
                Some((source, _)) => self.chain.fetch_again(source).map(|it| (source, it)),
                None => self.chain.find(),
            };
            let stored = fetched.map(|(source, it)| cache.held = Some((source, Arc::new(it))));
            let has_failed_before = matches!(cache.last_renewal, Some((_, Some(_))));
            if let Err(error) = &stored
                && cache.held.is_some()
                && !has_failed_before
            {
                tracing::warn!(%error, "the credentials for S3 cannot be renewed");
            }
            cache.last_renewal = Some((Instant::now(), stored.err()));
        }
        match &cache.last_renewal {
            Some((_, Some(error))) => Err(io::Error::new(error.kind(), error.to_string())),
            _ => Ok(()),
        }
    }
}
