//! A profile in `~/.aws/config` and `~/.aws/credentials`.

use std::path::{Path, PathBuf};

use aws_config::profile::ProfileSet;
use aws_runtime::env_config::EnvConfigValue;
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use aws_types::os_shim_internal::{Env, Fs};
use futures_util::FutureExt;
use opdock_plugin_api::fs::expand_home;
use opdock_plugin_api::{Error, Result, ensure};

use super::S3;
use crate::failure::root_cause;
use crate::store::settings::Resolved;

const FILES: [(EnvConfigFileKind, &str, &str); 2] = [
    (EnvConfigFileKind::Config, "AWS_CONFIG_FILE", "~/.aws/config"),
    (EnvConfigFileKind::Credentials, "AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
];

/// Where a profile is.
#[derive(Debug)]
pub(super) struct ProfileFiles {
    /// A profile that is named has to exist. The default one need not.
    pub(super) name: Option<String>,
    paths: [PathBuf; 2],
}

/// What the files hold now.
pub(super) struct Profile {
    pub(super) contents: EnvConfigFiles,
    pub(super) sections: ProfileSet,
}

impl ProfileFiles {
    pub(super) fn new(name: Option<&str>) -> ProfileFiles {
        let locate = |(_, variable, usual): (_, &str, &str)| {
            let path = std::env::var_os(variable).filter(|path| !path.is_empty()).unwrap_or_else(|| usual.into());
            expand_home(Path::new(&path)).map_or_else(|_| PathBuf::from(&path), PathBuf::from)
        };
        ProfileFiles { name: name.map(String::from), paths: FILES.map(locate) }
    }

    pub(super) fn selected(&self) -> &str {
        self.name.as_deref().unwrap_or("default")
    }

    pub(super) fn describe(&self) -> String {
        let [config, credentials] = self.paths.each_ref().map(|path| path.display());
        format!("the profile '{}' of {credentials} and {config}", self.selected())
    }

    /// As in Amazon's tools, a file that cannot be opened counts as empty.
    pub(super) fn read(&self) -> Result<Profile> {
        let mut all = EnvConfigFiles::builder();
        for ((kind, ..), path) in FILES.into_iter().zip(&self.paths) {
            let blame = |error: Error| error.context(format_args!("cannot use {}", path.display()));
            let text = String::from_utf8(std::fs::read(path).unwrap_or_default());
            let text = text.map_err(|_| blame(Error::invalid_argument("it is not saved as UTF-8")))?;
            let text = text.trim_start_matches('\u{feff}');
            // Each is parsed by itself first, so that an error can name its file.
            self.parse(&EnvConfigFiles::builder().with_contents(kind, text).build()).map_err(blame)?;
            all = all.with_contents(kind, text);
        }
        let contents = all.build();
        let profile = Profile { sections: self.parse(&contents)?, contents };
        ensure!(self.name.is_none() || profile.exists(), "{} does not exist", self.describe());
        Ok(profile)
    }

    fn parse(&self, contents: &EnvConfigFiles) -> Result<ProfileSet> {
        let (fs, env, name) = (Fs::default(), Env::default(), self.selected().to_owned().into());
        let parsed = aws_config::profile::load(&fs, &env, contents, Some(name)).now_or_never();
        parsed.ok_or_else(|| Error::internal("parsing a profile had to wait"))?.map_err(|error| {
            let cause = root_cause(&error);
            let words: Vec<_> = cause.rsplit(" on ").next().unwrap_or_default().split_whitespace().collect();
            Error::invalid_argument(words.join(" "))
        })
    }
}

impl Profile {
    pub(super) fn exists(&self) -> bool {
        self.sections.get_profile(self.sections.selected_profile()).is_some()
    }

    pub(super) fn uses_sso(&self) -> bool {
        ["sso_session", "sso_start_url"].iter().any(|key| self.sections.get(key).is_some())
    }

    /// Gives the settings what they lack.
    pub(super) fn fill(&self, settings: &mut Resolved<S3>) -> Result<()> {
        let env = Env::default();
        for (key, name) in [("region", "region"), ("endpoint_url", "endpoint"), ("ca_bundle", "ca_bundle")] {
            if let Some((value, _)) =
                EnvConfigValue::new().profile(key).service_id("S3").load(&env, Some(&self.sections))
            {
                let blame =
                    |error: Error| error.context(format_args!("profile '{}'", self.sections.selected_profile()));
                settings.set_default(name, &value).map_err(blame)?;
            }
        }
        Ok(())
    }
}
