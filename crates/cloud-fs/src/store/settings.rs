//! The settings of a bucket: the environment, then the scheme's options, then the bucket's own.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::path::Path;

use object_store::ClientConfigKey;
use opdock_plugin_api::fs::expand_home;
use opdock_plugin_api::{Error, Result, ensure};
use reqwest::Url;

use super::provider::{Connection, Provider};
use crate::client::{Clients, Trust};
use crate::failure::root_cause;
use crate::patience::Patience;
use crate::transport::Transport;

/// The options of all three services that object_store does not serve.
const OPTIONS: [&str; 3] = ["allow_invalid_certificates", "ca_bundle", "part_size"];

/// Names with their values. The values may be secret.
type Layer = Vec<(String, String)>;

pub(super) struct Settings<P> {
    general: Resolved<P>,
    by_bucket: BTreeMap<String, Resolved<P>>,
    clients: Clients,
}

pub(crate) struct Resolved<P> {
    /// By the one name that [`key_of`] gives for all spellings.
    values: BTreeMap<String, Setting>,
    pub(super) patience: Patience,
    provider: PhantomData<fn() -> P>,
}

#[derive(Clone)]
struct Setting {
    value: String,
    /// Otherwise it comes from a variable or a file.
    is_option: bool,
}

impl<P: Provider> Settings<P> {
    pub(super) fn new<'a>(
        variables: impl Iterator<Item = (String, String)>,
        options: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<Settings<P>> {
        // Other programs have variables with the same prefix, and an empty one counts as not set.
        let mut environment: Layer = variables
            .filter(|(name, value)| !value.is_empty() && (name.starts_with(P::VARIABLE_PREFIX) || is_alias::<P>(name)))
            .filter(|(name, _)| key_of::<P>(name).is_some())
            .collect();
        // Of two spellings the last wins, as `AWS_PROFILE` has to over `AWS_DEFAULT_PROFILE`.
        environment.sort();
        let (mut own, mut of_buckets) = (Layer::new(), BTreeMap::<_, Layer>::new());
        for (name, value) in options {
            // A bucket's name may hold dots. An option's never does.
            match name.rsplit_once('.') {
                Some((bucket, name)) => of_buckets.entry(bucket).or_default().push((name.into(), value.into())),
                None => own.push((name.into(), value.into())),
            }
        }
        let empty = Resolved { values: BTreeMap::new(), patience: Patience::default(), provider: PhantomData };
        let general = empty.with(environment, false)?.with(own, true)?;
        let resolve = |(bucket, layer): (&str, Layer)| {
            let resolved =
                general.with(layer, true).map_err(|error| error.context(format_args!("bucket '{bucket}'")))?;
            Ok((bucket.into(), resolved))
        };
        let by_bucket = of_buckets.into_iter().map(resolve).collect::<Result<_>>()?;
        Ok(Settings { by_bucket, general, clients: Clients::default() })
    }

    pub(super) fn open(&self, bucket: &str) -> Result<(Connection, Patience)> {
        let mut settings = self.of(bucket).with(Layer::new(), true)?;
        P::complete(&mut settings)?;
        let trust = match settings.get("ca_bundle") {
            _ if settings.is_on("allow_invalid_certificates") => Trust::Any,
            Some(path) => Trust::Bundle(path.into()),
            None => Trust::System,
        };
        let transport = Transport::new(self.clients.get(trust)?, settings.patience.timeout);
        Ok((P::open(bucket, &settings, transport)?, settings.patience))
    }

    fn of(&self, bucket: &str) -> &Resolved<P> {
        self.by_bucket.get(bucket).unwrap_or(&self.general)
    }
}

impl<P: Provider> Resolved<P> {
    /// These settings under a more specific layer.
    fn with(&self, layer: Layer, is_option: bool) -> Result<Resolved<P>> {
        let (mut inherited, mut own, mut patience) = (self.values.clone(), BTreeMap::new(), self.patience);
        for (name, value) in layer {
            if patience.set(&name, &value)? {
                continue;
            }
            let (key, value) = admit::<P>(&name, &value)?;
            let rows = P::DISPLACES.iter().filter(|row| key_of::<P>(row.0).as_ref() == Some(&key));
            for displaced in rows.flat_map(|row| row.1).filter_map(|name| key_of::<P>(name)) {
                inherited.remove(&displaced);
            }
            own.insert(key, Setting { value, is_option });
        }
        inherited.append(&mut own);
        Ok(Resolved { values: inherited, patience, provider: PhantomData })
    }

    fn find(&self, name: &str) -> Option<&Setting> {
        self.values.get(&key_of::<P>(name)?)
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.find(name).map(|setting| &*setting.value)
    }

    /// With object_store's words for yes.
    pub(super) fn is_on(&self, name: &str) -> bool {
        self.get(name)
            .is_some_and(|value| ["1", "on", "true", "y", "yes"].iter().any(|word| word.eq_ignore_ascii_case(value)))
    }

    pub(super) fn is_option(&self, name: &str) -> bool {
        self.find(name).is_some_and(|setting| setting.is_option)
    }

    pub(super) fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let (key, value) = admit::<P>(name, value)?;
        self.values.insert(key, Setting { value, is_option: false });
        Ok(())
    }

    pub(super) fn set_default(&mut self, name: &str, value: &str) -> Result<()> {
        if self.find(name).is_none() { self.set(name, value) } else { Ok(()) }
    }

    /// Gives one of object_store's builders the settings that are its own.
    pub(super) fn apply<B>(&self, builder: B, configure: impl Fn(B, P::Key, &str) -> B) -> B {
        let values = self.values.iter().filter(|(key, _)| !is_own::<P>(key));
        let values = values.filter_map(|(key, setting)| Some((key.parse().ok()?, &setting.value)));
        values.fold(builder, |builder, (key, value)| configure(builder, key, value))
    }

    /// Why a builder has failed. object_store quotes a value that it cannot parse.
    pub(super) fn refusal(&self, error: &object_store::Error) -> Error {
        let hide = |text: String, (key, Setting { value, .. }): (&String, &Setting)| match value.len() {
            ..4 => text,
            _ => text.replace(value, &format!("<{key}>")),
        };
        Error::invalid_argument(format!("bad settings: {}", self.values.iter().fold(root_cause(error), hide)))
    }
}

/// A setting's key and value, as they are kept.
fn admit<P: Provider>(name: &str, value: &str) -> Result<(String, String)> {
    let key = key_of::<P>(name).ok_or_else(|| {
        Error::invalid_argument(format!("there is no option '{name}'; docs/cloud.md lists the options"))
    })?;
    check_value(&key, value).map_err(|error| error.context(format_args!("bad value of '{name}'")))?;
    let names_file = ["_service_account", "_credentials", "_file", "_bundle"].iter().any(|end| key.ends_with(end));
    Ok((key, if names_file { expand_home(Path::new(value))?.display().to_string() } else { value.into() }))
}

/// Whether a variable without the provider's prefix is one of its own. `ENDPOINT` is anybody's.
fn is_alias<P: Provider>(variable: &str) -> bool {
    variable.contains('_') && P::ALIASES.iter().any(|(alias, _)| alias.eq_ignore_ascii_case(variable))
}

fn is_own<P: Provider>(name: &str) -> bool {
    OPTIONS.contains(&name) || P::OPTIONS.contains(&name)
}

/// Leaves out what would have no effect: the URI names the bucket, and the HTTP client is not object_store's.
fn key_of<P: Provider>(name: &str) -> Option<String> {
    let name = name.to_ascii_lowercase();
    let name = P::ALIASES.iter().find(|row| row.0 == name).map_or(&*name, |row| row.1);
    if is_own::<P>(name) {
        return Some(name.into());
    }
    let key: P::Key = name.parse().ok()?;
    let is_of_client = key.as_ref().parse::<ClientConfigKey>().is_ok_and(|key| key != ClientConfigKey::AllowHttp);
    let names_bucket = key.as_ref().ends_with("_bucket") || key.as_ref().ends_with("container_name");
    (!is_of_client && !names_bucket).then(|| key.as_ref().into())
}

/// object_store panics on a value that cannot be part of a request.
fn check_value(key: &str, value: &str) -> Result<()> {
    let is_parsed_first = key.ends_with("service_account_key") || key == "connection_string";
    ensure!(is_parsed_first || !value.contains(char::is_control), "it holds a line break or another control character");
    if key.ends_with("region") || key.ends_with("account_name") {
        ensure!(value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)), "it is not a name");
    }
    if key.ends_with("base_url") || (key.contains("endpoint") && !key.contains("_use_")) {
        let url = Url::parse(value).ok().filter(|_| value.parse::<http::Uri>().is_ok());
        let is_plain = |url: Url| url.username().is_empty() && url.password().is_none() && url.query().is_none();
        ensure!(
            url.filter(|url| matches!(url.scheme(), "http" | "https")).is_some_and(is_plain),
            "it has to be a URL such as https://host:9000, without a password or a query"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::{Azure, Google, S3};
    use super::*;

    fn resolve<P: Provider>(variables: &[(&str, &str)], options: &[(&str, &str)], bucket: &str) -> Result<Vec<String>> {
        let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        let settings = Settings::<P>::new(variables, options.iter().copied())?;
        Ok(settings.of(bucket).values.values().map(|setting| setting.value.clone()).collect())
    }

    #[test]
    fn a_bucket_wins_over_its_scheme_and_that_over_the_environment() {
        let variables = [("AWS_REGION", "variable"), ("AWS_PAGER", "less"), ("REGION", "other")];
        let options = [("a.b.region", "bucket"), ("region", "scheme")];
        assert_eq!(resolve::<S3>(&variables, &options, "a.b").unwrap(), ["bucket"]);
        assert_eq!(resolve::<S3>(&variables, &options, "a").unwrap(), ["scheme"]);
        assert_eq!(resolve::<S3>(&variables, &[], "a").unwrap(), ["variable"]);
    }

    #[test]
    fn an_option_hides_the_variables_that_would_defeat_it() {
        let variables = [("AWS_ENDPOINT_URL_S3", "http://old"), ("AWS_SESSION_TOKEN", "old")];
        let options = [("endpoint", "http://new"), ("access_key_id", "new")];
        assert_eq!(resolve::<S3>(&variables, &options, "a").unwrap(), ["new", "http://new"]);
        assert_eq!(resolve::<Azure>(&[("AZURE_STORAGE_KEY", "old")], &[("sas_token", "new")], "a").unwrap(), ["new"]);
    }

    #[test]
    fn an_option_that_would_have_no_effect_is_refused_by_name_without_its_value() {
        for name in ["secret_acces_key", "bucket", "proxy_url", "endpoint"] {
            let error = resolve::<S3>(&[], &[(name, "hunter2")], "a").unwrap_err();
            assert!(error.message().contains(name) && !error.message().contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn the_tables_name_only_options_that_exist() {
        fn check<P: Provider>() {
            let displacing = P::DISPLACES.iter().flat_map(|(name, others)| others.iter().chain([name]));
            for name in displacing.chain(P::ALIASES.iter().map(|(alias, _)| alias)) {
                assert!(key_of::<P>(name).is_some(), "{name}");
            }
        }
        check::<S3>();
        check::<Google>();
        check::<Azure>();
    }
}
