//! Where credentials come from, in the order of Amazon's SDKs. reqsign reads each source.
//!
//! reqsign's own chain is not used. It passes over a source that fails, so a mistake in a profile
//! would be reported as "no credentials", or would have the mirror written as the instance's role.

use std::error::Error as _;
use std::fmt;
use std::io::{self, ErrorKind};

use reqsign_aws_core::{
    AssumeRoleWithWebIdentityCredentialProvider as WebIdentity, Credential,
    DefaultCredentialProvider, ECSCredentialProvider, EnvCredentialProvider,
    IMDSv2CredentialProvider, ProcessCredentialProvider, Profile, SharedConfig,
};
use reqsign_core::{Context, ProvideCredential};

use super::host::{self, Http};
use crate::backends::destinations::s3::replies::quoted;

const SET_KEYS: &str = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CredentialSource {
    Environment,
    WebIdentity,
    Profile,
    Container,
    Instance,
}

impl fmt::Display for CredentialSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            CredentialSource::Environment => {
                "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN"
            }
            CredentialSource::WebIdentity => "the web identity in AWS_WEB_IDENTITY_TOKEN_FILE",
            CredentialSource::Profile => "the AWS profile",
            CredentialSource::Container => "the container's role",
            CredentialSource::Instance => "the instance's role",
        })
    }
}

pub(super) struct Chain {
    context: Context,
    /// `None` if the environment has keys. No file is read then.
    profile: Option<Profile>,
}

impl Chain {
    pub fn from_environment() -> io::Result<Self> {
        let context = host::context();
        let has = |name| context.env_var(name).is_some();
        let profile = match (has("AWS_ACCESS_KEY_ID"), has("AWS_SECRET_ACCESS_KEY")) {
            (true, true) => None,
            (false, false) => {
                require_readable(&context, "AWS_CONFIG_FILE", "~/.aws/config")?;
                require_readable(&context, "AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")?;
                let loaded = pollster::block_on(SharedConfig::new().load(&context));
                Some(loaded.map_err(|error| explained(CredentialSource::Profile, &error))?)
            }
            _ => return Err(io::Error::other(format!("{SET_KEYS}, or neither"))),
        };
        Ok(Chain { context, profile })
    }

    pub fn profile_setting(&self, name: &str) -> Option<&str> {
        self.profile.as_ref()?.get(name).filter(|value| !value.is_empty())
    }

    /// Asks the first source that is set up. An error is `NotConnected` if it may be transient.
    pub fn find(&self) -> io::Result<(CredentialSource, Credential)> {
        for source in [
            CredentialSource::Environment,
            CredentialSource::WebIdentity,
            CredentialSource::Profile,
            CredentialSource::Container,
        ] {
            if let Some(credential) = self.fetch(source)? {
                return Ok((source, credential));
            }
            if source == CredentialSource::Profile {
                self.require_named_profile()?;
            }
        }
        // No setting says whether this host is a cloud instance. If the metadata service does not
        // answer, it is taken not to be one.
        let why = match self.fetch(CredentialSource::Instance) {
            Ok(Some(credential)) => return Ok((CredentialSource::Instance, credential)),
            Ok(None) => String::new(),
            Err(error) => format!(" ({error})"),
        };
        Err(io::Error::other(format!("no credentials: {SET_KEYS}, or give a profile or role{why}")))
    }

    pub fn fetch_again(&self, source: CredentialSource) -> io::Result<Credential> {
        self.fetch(source)?.ok_or_else(|| io::Error::other(format!("{source} is no longer set up")))
    }

    /// Fails if the profile has only one of the two keys, or if `AWS_PROFILE` names one that seems
    /// not to exist. A profile may have only a region, and leave the credentials to a role.
    fn require_named_profile(&self) -> io::Result<()> {
        let keys = ["aws_access_key_id", "aws_secret_access_key"];
        if keys.iter().any(|key| self.profile_setting(key).is_some()) {
            return Err(io::Error::other(format!(
                "the AWS profile needs both {}",
                keys.join(" and ")
            )));
        }
        match self.context.env_var("AWS_PROFILE") {
            Some(name) if name != "default" && self.profile_setting("region").is_none() => {
                let why = "no such profile, or it has neither credentials nor a region";
                Err(io::Error::other(format!("AWS_PROFILE={}: {why}", quoted(&name))))
            }
            _ => Ok(()),
        }
    }

    /// `None` if the source is not set up.
    fn fetch(&self, source: CredentialSource) -> io::Result<Option<Credential>> {
        let fetched = match source {
            CredentialSource::Environment => self.ask(EnvCredentialProvider::new(), Http::Remote),
            CredentialSource::WebIdentity => self.ask(WebIdentity::new(), Http::Remote),
            CredentialSource::Profile => self.ask_profile(),
            CredentialSource::Container => self.ask(ECSCredentialProvider::new(), Http::Local),
            CredentialSource::Instance => self.ask(IMDSv2CredentialProvider::new(), Http::Local),
        };
        match fetched.map_err(|error| explained(source, &error))? {
            Some(it) if it.access_key_id.is_empty() || it.secret_access_key.is_empty() => {
                Err(io::Error::other(format!("{source} gives an empty key")))
            }
            credential => Ok(credential),
        }
    }

    fn ask_profile(&self) -> reqsign_core::Result<Option<Credential>> {
        let token_file = self.profile_setting("web_identity_token_file");
        if let Some((role, token_file)) = self.profile_setting("role_arn").zip(token_file) {
            let mut provider = WebIdentity::with_config(role.into(), token_file.into());
            if let Some(name) = self.profile_setting("role_session_name") {
                provider = provider.with_role_session_name(name.into());
            }
            return self.ask(provider, Http::Remote);
        }
        // What is left are a role with a source profile, stored keys, and single sign-on.
        let files = DefaultCredentialProvider::builder().no_env().no_web_identity().no_process();
        let found = self.ask(files.no_ecs().no_imds().build(), Http::Remote)?;
        match self.profile_setting("credential_process").filter(|_| found.is_none()) {
            Some(line) => {
                self.ask(ProcessCredentialProvider::new().with_command(line), Http::Remote)
            }
            None => Ok(found),
        }
    }

    fn ask(
        &self,
        provider: impl ProvideCredential<Credential = Credential>,
        http: Http,
    ) -> reqsign_core::Result<Option<Credential>> {
        pollster::block_on(provider.provide_credential(&self.context.clone().with_http_send(http)))
    }
}

/// reqsign treats an unreadable file as empty, and the mirror would then silently be written with a
/// role's credentials.
fn require_readable(context: &Context, variable: &str, usual: &str) -> io::Result<()> {
    let named = context.env_var(variable);
    let Some(path) = context.expand_home_dir(named.as_deref().unwrap_or(usual)) else {
        return Ok(());
    };
    match std::fs::read(&path) {
        Err(error) if error.kind() != ErrorKind::NotFound || named.is_some() => {
            Err(io::Error::other(format!("{}: {error}", quoted(&path))))
        }
        _ => Ok(()),
    }
}

/// A parser's complaint can quote the secret that it was reading, so none is passed on.
fn explained(source: CredentialSource, error: &reqsign_core::Error) -> io::Error {
    let mut why = error.to_string();
    if why.starts_with("failed to parse") {
        why.truncate(why.find(':').unwrap_or(why.len()));
    } else if let Some(cause) = error.source() {
        why = format!("{why}: {cause}");
    }
    let kind = if error.is_retryable() { ErrorKind::NotConnected } else { ErrorKind::Other };
    io::Error::new(kind, format!("{source} gives no credentials: {}", quoted(&why)))
}
