//! The host: one registry, one thread pool and one file layer.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use arc_swap::ArcSwap;
use opdock_plugin_api::boundary::{catch, without_secrets};

use crate::dispatch::CallCache;
use crate::files::{self, Bulk, FileLayer, Transfer};
use crate::fork::PerProcess;
use crate::fs::Files;
use crate::reentry::Gate;
use crate::registry::{KernelInfo, LoadFailure, PluginInfo, Registry};
use crate::threads::Pool;
use crate::{Config, Context, Interrupts, Isolation, LogLevel, OpSchema, Result};

type LogFn = dyn Fn(LogLevel, &str, &str) + Send + Sync;

/// Where log messages go.
#[derive(Clone)]
pub(crate) struct Logger(Arc<LogFn>);

impl Logger {
    pub(crate) fn log(&self, level: LogLevel, source: &str, text: &str) {
        // A plugin may be the caller, so a panic has to stop here.
        let _ = catch(|| {
            (self.0)(level, source, &without_secrets(text.into()));
            Ok(())
        });
    }
}

impl Default for Logger {
    fn default() -> Logger {
        Logger(Arc::new(|level, source, text| {
            if level.0 >= LogLevel::WARNING.0 {
                let label = if level == LogLevel::WARNING { "warning" } else { "error" };
                let _ = writeln!(std::io::stderr(), "{label}: {source}: {text}");
            }
        }))
    }
}

/// Holds plugins and runs their ops. Clones share everything, and all methods may be called from many threads.
///
/// What a host gives out (tensors, prepared ops, files) stays usable after it is dropped.
#[derive(Clone)]
pub struct Host {
    pub(crate) shared: Arc<Shared>,
    /// Outside `Shared`, because the prepared ops in it hold that.
    pub(crate) cache: Arc<CallCache>,
    /// How the libraries that are loaded through this handle run.
    pub(crate) isolation: Option<Isolation>,
    /// The namespace that the plugins which are loaded through this handle get, in place of their own.
    pub(crate) namespace: Option<String>,
}

/// What a prepared op needs of its host.
pub(crate) struct Shared {
    /// Replaced as a whole by each load, so that readers take no lock and never see half a plugin.
    pub(crate) registry: Arc<ArcSwap<Registry>>,
    /// Counts the loads. A prepared op from before one may have the wrong kernel.
    pub(crate) generation: AtomicU64,
    pub(crate) interrupts: Option<Interrupts>,
    pub(crate) loading: PerProcess<Gate>,
    pub(crate) pool: Pool,
    pub(crate) context: Context,
    pub(crate) logger: Logger,
    pub(crate) options: BTreeMap<String, BTreeMap<String, String>>,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux isolates plugins"))]
    pub(crate) child_program: Vec<OsString>,
    files: Files,
}

/// The settings of a new [`Host`]. Of two settings of one thing, the later holds.
#[derive(Default)]
#[must_use]
pub struct HostBuilder {
    threads: Option<usize>,
    options: BTreeMap<String, BTreeMap<String, String>>,
    logger: Logger,
    child_program: Option<Vec<OsString>>,
    interrupts: Option<Interrupts>,
}

impl HostBuilder {
    /// The most threads that one call uses, the caller's included, from 1 to 1024. The default is one per core.
    pub fn threads(mut self, threads: usize) -> HostBuilder {
        self.threads = Some(threads);
        self
    }

    /// Sets an option for a scheme, which gets it on first use.
    pub fn option(mut self, scheme: &str, key: &str, value: &str) -> HostBuilder {
        self.options.entry(scheme.to_ascii_lowercase()).or_default().insert(key.into(), value.into());
        self
    }

    /// Sets what receives each message's level, source and text. The default prints warnings and errors to stderr.
    pub fn logger(mut self, logger: impl Fn(LogLevel, &str, &str) + Send + Sync + 'static) -> HostBuilder {
        self.logger = Logger(Arc::new(logger));
        self
    }

    /// Sets the program in which isolated plugins run, with any arguments that come first. The default is `["opdock"]`,
    /// which is looked for on the `PATH`. It has to be of this release.
    pub fn child_program(mut self, words: impl IntoIterator<Item: Into<OsString>>) -> HostBuilder {
        let mut words: Vec<OsString> = words.into_iter().map(Into::into).collect();
        // A child may be started after the working directory has changed.
        if let Some(path) = words.first_mut().filter(|name| Path::new(name).components().count() > 1) {
            *path = std::path::absolute(&path).map_or(path.clone(), Into::into);
        }
        self.child_program = Some(words);
        self
    }

    /// Lets the program's user stop the calls that a [`Caller`](crate::Caller) makes.
    #[doc(hidden)]
    pub fn interrupts(mut self, interrupts: Interrupts) -> HostBuilder {
        self.interrupts = Some(interrupts);
        self
    }

    /// Takes the threads and options of a config file. Loading its plugins is left to the caller.
    pub fn config(mut self, config: &Config) -> HostBuilder {
        self.threads = config.threads.or(self.threads);
        config.options.iter().fold(self, |builder, [scheme, key, value]| builder.option(scheme, key, value))
    }

    /// A host with the schemes `file` and `mem`, and no ops.
    pub fn build(self) -> Host {
        let registry = Arc::new(ArcSwap::from_pointee(Registry::default()));
        let logger = self.logger.clone();
        let warn = Arc::new(move |text: &str| logger.log(LogLevel::WARNING, "opdock", text));
        let shared = Shared {
            files: Files::new(Arc::new(FileLayer::strong(&registry)), warn),
            registry,
            generation: AtomicU64::new(0),
            interrupts: self.interrupts,
            loading: PerProcess::default(),
            pool: Pool::new(self.threads),
            context: Context::new(),
            logger: self.logger,
            options: self.options,
            child_program: self.child_program.unwrap_or_else(|| vec!["opdock".into()]),
        };
        let host = Host { shared: Arc::new(shared), cache: Arc::default(), isolation: None, namespace: None };
        host.link("opdock_files", files::register).expect("the built-in schemes are valid, and nothing can clash yet");
        host
    }
}

impl Host {
    /// A host with the default settings, the schemes `file` and `mem`, and no ops.
    pub fn new() -> Host {
        Host::builder().build()
    }

    /// Starts a host with other settings.
    pub fn builder() -> HostBuilder {
        HostBuilder::default()
    }

    /// Files of every scheme.
    pub fn files(&self) -> &Files {
        &self.shared.files
    }

    /// Copies and moves of whole trees, with progress reports.
    pub fn transfer(&self) -> Transfer<'_> {
        self.bulk().transfer()
    }

    /// Reads, writes and transfers of many files at once.
    pub fn bulk(&self) -> Bulk {
        Bulk::new(FileLayer::strong(&self.shared.registry))
    }

    /// The context of calls that are given none. A clone of it shares its resources.
    pub fn context(&self) -> &Context {
        &self.shared.context
    }

    /// The schema of an op. Here and wherever an op is named, one in a namespace also answers to its
    /// [name in TensorFlow](OpSchema::tensorflow_name), and to its bare name unless another op does too.
    pub fn op(&self, name: &str) -> Result<Arc<OpSchema>> {
        Ok(self.shared.registry.load().op(name)?.schema.clone())
    }

    /// Whether there is an op of this name.
    pub fn has_op(&self, name: &str) -> bool {
        self.shared.registry.load().has_op(name)
    }

    /// The schemas of all ops, by name.
    pub fn ops(&self) -> Vec<Arc<OpSchema>> {
        self.shared.registry.load().schemas()
    }

    /// The kernels of an op, in order of precedence: of those that match a call, the first runs.
    pub fn kernels(&self, op: &str) -> Vec<KernelInfo> {
        let registry = self.shared.registry.load();
        registry.kernels(registry.full_name(op)).map(|kernel| kernel.info.clone()).collect()
    }

    /// The plugins, in the order in which they were loaded.
    pub fn plugins(&self) -> Vec<Arc<PluginInfo>> {
        self.shared.registry.load().plugins.iter().map(|plugin| plugin.info.clone()).collect()
    }

    /// The libraries in scanned folders that did not load.
    pub fn failures(&self) -> Vec<LoadFailure> {
        self.shared.registry.load().failures.clone()
    }
}

impl Default for Host {
    fn default() -> Host {
        Host::new()
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").field("plugins", &self.plugins()).finish_non_exhaustive()
    }
}
