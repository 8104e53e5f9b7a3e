//! Parses the command line into the global flags and a command.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::{ContextKind, ContextValue};
use clap::{Args, FromArgMatches, Subcommand};
use opdock_host::Isolation;
use opdock_plugin_api::boundary::without_secrets;

use crate::commands::Command;

const EXAMPLES: &str = "\
Examples:
  opdock --plugin ./plugins ops
  opdock --plugin ./plugins run Affine '[1,2,3]' --attr scale=2
  opdock --plugin ./plugins run RmsNorm x.npy model.safetensors#norm.weight --output y.npy
  opdock --plugin ./plugins fs cp -r results 'sqlar://store.db!/'

OPDOCK_PLUGIN_PATH names more plugins, as files and folders between colons.";

// A doc comment here would replace the description of every command.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Globals {
    /// Load a plugin, or all the plugins in and below a folder
    #[arg(long = "plugin", value_name = "PATH")]
    pub(crate) plugins: Vec<PathBuf>,

    /// Read plugins, threads and options from a TOML file
    #[arg(long = "config", value_name = "FILE")]
    pub(crate) configs: Vec<PathBuf>,

    /// Set an option of a filesystem
    #[arg(long = "option", value_name = "SCHEME.KEY=VALUE", value_parser = SchemeOption::parse)]
    pub(crate) options: Vec<SchemeOption>,

    /// How many threads a kernel may use [default: one per core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub(crate) threads: Option<u16>,

    /// Run each plugin in a child process, so that a crash or a hang is only an error
    #[arg(long)]
    pub(crate) isolate: bool,

    /// Load a plugin, or all the plugins in and below a folder, and isolate just those
    #[arg(long = "isolated-plugin", value_name = "PATH")]
    pub(crate) isolated_plugins: Vec<PathBuf>,

    /// How long an isolated plugin may take to load or to answer; 0 for ever [default: 60s]
    #[arg(long = "isolate-timeout", value_name = "TIME", value_parser = parse_timeout)]
    pub(crate) isolation: Option<Isolation>,

    /// Write a timeline of loads, ops and file operations, which Perfetto opens
    #[arg(long, value_name = "FILE")]
    pub(crate) trace: Option<PathBuf>,
}

fn parse_timeout(text: &str) -> Result<Isolation, &'static str> {
    Ok(Isolation::new().with_timeout(Some(parse_time(text)?).filter(|time| !time.is_zero())))
}

pub(crate) fn parse_time(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.or_else(|| humantime::parse_duration(text).ok());
    time.ok_or("expected a number of seconds, or a time such as 500ms or 2min")
}

#[derive(Clone)]
pub(crate) struct SchemeOption {
    pub(crate) scheme: String,
    pub(crate) key: String,
    pub(crate) value: String,
}

impl SchemeOption {
    fn parse(text: &str) -> Result<SchemeOption, &'static str> {
        match text.split_once('=').and_then(|(name, value)| Some((name.split_once('.')?, value))) {
            Some(((scheme, key), value)) if !scheme.is_empty() && !key.is_empty() => {
                Ok(SchemeOption { scheme: scheme.into(), key: key.into(), value: value.into() })
            }
            _ => Err("expected SCHEME.KEY=VALUE"),
        }
    }
}

/// Every command and flag.
pub(crate) fn grammar() -> clap::Command {
    let root = Command::augment_subcommands(clap::Command::new("opdock"))
        .about("Runs tensor kernels and filesystems from plugins")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
        .after_help(EXAMPLES);
    with_globals(root)
}

pub(crate) fn parse(args: impl Iterator<Item = OsString>) -> Result<(Globals, Command), clap::Error> {
    let (mut root, args) = (grammar(), args.collect::<Vec<_>>());
    let mut matches = root.try_get_matches_from_mut(shield_negative_numbers(args.iter().cloned())).map_err(unshield)?;
    if matches.subcommand_name() == Some("fs") {
        // It takes no numbers, and a shielded `-1` would be the name of a file.
        matches = root.try_get_matches_from_mut(args)?;
    }

    let mut globals = Globals::default();
    for level in std::iter::successors(Some(&matches), |level| Some(level.subcommand()?.1)) {
        let Globals { plugins, configs, options, threads, isolate, isolated_plugins, isolation, trace } =
            Globals::from_arg_matches(level)?;
        globals.plugins.extend(plugins);
        globals.configs.extend(configs);
        globals.options.extend(options);
        globals.threads = threads.or(globals.threads);
        globals.isolate |= isolate;
        globals.isolated_plugins.extend(isolated_plugins);
        globals.isolation = isolation.or(globals.isolation);
        globals.trace = trace.or(globals.trace);
    }
    Ok((globals, Command::from_arg_matches(&matches)?))
}

/// Gives each level its own copy of the flags. With clap's `global`, a `--plugin` after the command would hide those
/// before it. Only the levels that are used pay for theirs.
fn with_globals(command: clap::Command) -> clap::Command {
    command.defer(|command| Globals::augment_args(command).mut_subcommands(with_globals))
}

/// Puts a space, which literals ignore, before `-1`, `-1e-3` and `-inf`, so that clap does not take them for flags.
pub(crate) fn shield_negative_numbers(args: impl Iterator<Item = OsString>) -> impl Iterator<Item = OsString> {
    let mut past_flags = false;
    args.map(move |arg| {
        past_flags |= arg == "--";
        match arg.to_str() {
            Some(text) if !past_flags && text.starts_with('-') && text.parse::<f64>().is_ok() => {
                format!(" {text}").into()
            }
            _ => arg,
        }
    })
}

/// Takes that space out of the arguments that an error quotes, and their secrets too.
fn unshield(mut error: clap::Error) -> clap::Error {
    let quoted: Vec<_> = error.context().map(|(kind, value)| (kind, value.clone())).collect();
    let is_option = error.get(ContextKind::InvalidArg).is_some_and(|flag| flag.to_string().starts_with("--option "));
    for (kind, value) in quoted {
        match value {
            ContextValue::String(text) if is_option && kind == ContextKind::InvalidValue => {
                error.insert(kind, ContextValue::String(option_name(&text)));
            }
            ContextValue::String(text) => {
                // What looks like an option has lost its flag.
                let is_stray = !text.starts_with('-') && SchemeOption::parse(&text).is_ok() && !text.contains("://");
                let text = if text.starts_with(" -") { text.trim_start() } else { &text };
                let text = if is_stray { option_name(text) } else { without_secrets(text.into()) };
                error.insert(kind, ContextValue::String(text));
            }
            ContextValue::StyledStrs(tips) if tips.iter().any(|tip| tip.to_string().contains("://")) => {
                error.remove(kind);
            }
            _ => {}
        }
    }
    error
}

/// A mistyped option with `***` for its value. One without a separator may be nothing but the value.
fn option_name(text: &str) -> String {
    let end = text.find(['=', ':', ' ']).filter(|end| !text[*end..].trim_start_matches('=').is_empty());
    format!("{}***", end.map_or("", |end| &text[..=end]))
}
