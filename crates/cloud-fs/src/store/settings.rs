//! The settings of a bucket: the environment, then the scheme's options, then the bucket's own.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use object_store::ClientConfigKey;
use opdock_plugin_api::fs::expand_home;
use opdock_plugin_api::{Error, Result, ensure};
use reqwest::Url;

use super::provider::{Provider, Store};
use crate::failure::root_cause;
use crate::patience::Patience;
use crate::transport::Transport;

/// Names with their values. The values may be secret.
type Layer = Vec<(String, String)>;

pub(super) struct Settings<P: Provider> {
    general: Resolved<P>,
    by_bucket: BTreeMap<String, Resolved<P>>,
}

struct Resolved<P: Provider> {
    values: Vec<(P::Key, String)>,
    patience: Patience,
}

impl<P: Provider> Settings<P> {
    pub(super) fn new<'a>(
        variables: impl Iterator<Item = (String, String)>,
        options: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<Settings<P>> {
        // Other programs have variables with the same prefix, and an empty one counts as not set.
        let environment: Layer = variables
            .filter(|(name, value)| !value.is_empty() && (name.starts_with(P::VARIABLE_PREFIX) || is_alias::<P>(name)))
            .filter(|(name, _)| key_of::<P>(name).is_some())
            .collect();
        let (mut own, mut of_buckets) = (Layer::new(), BTreeMap::<_, Layer>::new());
        for (name, value) in options {
            // A bucket's name may hold dots. An option's never does.
            match name.rsplit_once('.') {
                Some((bucket, name)) => of_buckets.entry(bucket).or_default().push((name.into(), value.into())),
                None => own.push((name.into(), value.into())),
            }
        }
        let general = Resolved { values: Vec::new(), patience: Patience::default() }.with(environment)?.with(own)?;
        let resolve = |(bucket, layer): (&str, Layer)| {
            let resolved = general.with(layer).map_err(|error| error.context(format_args!("bucket '{bucket}'")))?;
            Ok((bucket.into(), resolved))
        };
        Ok(Settings { by_bucket: of_buckets.into_iter().map(resolve).collect::<Result<_>>()?, general })
    }

    pub(super) fn open(&self, bucket: &str, client: &reqwest::Client) -> Result<(Arc<dyn Store>, Patience)> {
        let Resolved { values, patience } = self.of(bucket);
        let transport = Transport::new(client.clone(), patience.timeout);
        let store = P::open(bucket, values, transport, patience.retry_config()).map_err(|error| {
            // object_store quotes a value that it cannot parse.
            let hide = |text: String, (key, value): &(P::Key, String)| match value.len() {
                ..4 => text,
                _ => text.replace(value, &format!("<{}>", key.as_ref())),
            };
            Error::invalid_argument(format!("bad settings: {}", values.iter().fold(root_cause(&error), hide)))
        })?;
        Ok((store, *patience))
    }

    fn of(&self, bucket: &str) -> &Resolved<P> {
        self.by_bucket.get(bucket).unwrap_or(&self.general)
    }
}

impl<P: Provider> Resolved<P> {
    /// These settings under a more specific layer.
    fn with(&self, layer: Layer) -> Result<Resolved<P>> {
        let (mut inherited, mut own, mut patience) = (self.values.clone(), Vec::new(), self.patience);
        for (name, value) in layer {
            if patience.set(&name, &value)? {
                continue;
            }
            let key = key_of::<P>(&name).ok_or_else(|| {
                Error::invalid_argument(format!("there is no option '{name}'; docs/cloud.md lists the options"))
            })?;
            check_value(key.as_ref(), &value).map_err(|error| error.context(format_args!("bad value of '{name}'")))?;
            let displaced =
                P::DISPLACES.iter().find(|row| key_of::<P>(row.0) == Some(key)).map_or(&[][..], |row| row.1);
            inherited.retain(|(old, _)| *old != key && !displaced.iter().any(|name| key_of::<P>(name) == Some(*old)));
            let names_file =
                ["_service_account", "_credentials", "_file"].iter().any(|end| key.as_ref().ends_with(end));
            let value = if names_file { expand_home(Path::new(&value))?.display().to_string() } else { value };
            own.push((key, value));
        }
        inherited.append(&mut own);
        Ok(Resolved { values: inherited, patience })
    }
}

/// Whether a variable without the provider's prefix is one of its own. `ENDPOINT` is anybody's.
fn is_alias<P: Provider>(variable: &str) -> bool {
    variable.contains('_') && P::ALIASES.iter().any(|(alias, _)| alias.eq_ignore_ascii_case(variable))
}

/// Leaves out what would have no effect: the URI names the bucket, and the HTTP client is not object_store's.
fn key_of<P: Provider>(name: &str) -> Option<P::Key> {
    let name = name.to_ascii_lowercase();
    let key: P::Key = P::ALIASES.iter().find(|row| row.0 == name).map_or(&*name, |row| row.1).parse().ok()?;
    let is_of_client = key.as_ref().parse::<ClientConfigKey>().is_ok_and(|key| key != ClientConfigKey::AllowHttp);
    let names_bucket = key.as_ref().ends_with("_bucket") || key.as_ref().ends_with("container_name");
    (!is_of_client && !names_bucket).then_some(key)
}

/// object_store panics on a value that cannot be part of a request.
fn check_value(key: &str, value: &str) -> Result<()> {
    let is_json = key.ends_with("service_account_key");
    ensure!(is_json || !value.contains(char::is_control), "it holds a line break or another control character");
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
    use super::super::provider::{Azure, Google, S3};
    use super::*;

    fn resolve<P: Provider>(variables: &[(&str, &str)], options: &[(&str, &str)], bucket: &str) -> Result<Vec<String>> {
        let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        let settings = Settings::<P>::new(variables, options.iter().copied())?;
        Ok(settings.of(bucket).values.iter().map(|(_, value)| value.clone()).collect())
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
        assert_eq!(resolve::<S3>(&variables, &options, "a").unwrap(), ["http://new", "new"]);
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
