//! Loading plugins: from a file, a folder, the environment, or the program itself.

#![allow(unsafe_code)]

mod instance;
mod layout;
mod library;
mod registrar;
mod services;
#[cfg(target_os = "linux")]
#[doc(hidden)]
pub mod tensorflow;

use std::env::consts::DLL_EXTENSION;
use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use opdock_plugin_api::boundary::{destroy_instance, initialize};
use opdock_plugin_api::{Plugin, abi, ensure};
use walkdir::WalkDir;

pub(crate) use self::instance::{Instance, KernelCallbacks, SchemeCallback, ShapeCallback};
pub(crate) use self::library::LibraryFile;
pub(crate) use self::registrar::Candidate;
#[cfg(target_os = "linux")]
pub(crate) use self::registrar::Offer;
pub(crate) use self::services::HostTable;
use crate::reentry::Passage;
use crate::registry::{LoadFailure, PluginInfo, Registry};
use crate::{Code, Error, Host, LogLevel, Result};

/// How many levels of folders a scan goes down.
const SCAN_DEPTH: usize = 8;

impl Host {
    /// Loads the plugin in a shared library. If that fails, nothing is registered.
    ///
    /// Loading the same file again, by any path, does nothing. A library is never unloaded. It may also be one that was
    /// written for TensorFlow's C API.
    ///
    /// # Safety
    /// This runs the library's code, which has to keep the ABI's promises. One in safe Rust on the SDK does.
    pub unsafe fn load(&self, path: impl AsRef<Path>) -> Result<Arc<PluginInfo>> {
        let path = absolute(path.as_ref())?;
        // SAFETY: the same contract.
        unsafe { self.load_library(&path) }
            .map_err(|error| error.context(format_args!("cannot load '{}'", path.display())))
    }

    /// Loads a shared library, or all of those in a folder and below it, in order of name.
    ///
    /// A library in a folder that does not load is a warning, and stays in [`failures`](Self::failures). A folder
    /// without any is a warning too.
    ///
    /// # Safety
    /// As for [`load`](Self::load), for each library.
    pub unsafe fn load_path(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = absolute(path.as_ref())?;
        // SAFETY: the same contract.
        if unsafe { self.load_all(&path) }? == 0 {
            let warning = format!("there is no library (*.{DLL_EXTENSION}) in '{}'", path.display());
            self.shared.logger.log(LogLevel::WARNING, "opdock", &warning);
        }
        Ok(())
    }

    /// Gives the number of libraries that it tried.
    unsafe fn load_all(&self, path: &Path) -> Result<usize> {
        let (path, mut tried) = (absolute(path)?, 0);
        if !path.is_dir() {
            // SAFETY: the same contract.
            return unsafe { self.load(path) }.map(|_| 1);
        }
        let scan = WalkDir::new(&path).follow_links(true).max_depth(SCAN_DEPTH).sort_by_file_name().into_iter();
        for entry in
            scan.filter_entry(|entry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b"."))
        {
            let (file, outcome) = match entry {
                Ok(entry) if entry.file_type().is_dir() || !is_library(entry.path()) => continue,
                // SAFETY: the same contract.
                Ok(entry) => (entry.path().to_owned(), unsafe { self.load(entry.path()) }),
                Err(error) if error.loop_ancestor().is_some() => continue,
                Err(error) => {
                    let (file, is_root) = (error.path().unwrap_or(&path).to_owned(), error.depth() == 0);
                    let error = Error::from(error.into_io_error().unwrap_or_else(|| std::io::ErrorKind::Other.into()));
                    let error = error.context(format_args!("cannot look for plugins in '{}'", file.display()));
                    if is_root {
                        return Err(error);
                    }
                    (file, Err(error))
                }
            };
            tried += 1;
            if let Err(error) = outcome {
                self.remember_failure(file, error)?;
            }
        }
        Ok(tried)
    }

    /// Loads each file and folder in `OPDOCK_PLUGIN_PATH`, which is written like `PATH`. An empty entry means nothing,
    /// and a folder that does not exist is a warning.
    ///
    /// # Safety
    /// As for [`load`](Self::load), for each library.
    pub unsafe fn load_env(&self) -> Result<()> {
        let paths = std::env::var_os("OPDOCK_PLUGIN_PATH").unwrap_or_default();
        for path in std::env::split_paths(&paths).filter(|path| !path.as_os_str().is_empty()) {
            // SAFETY: the same contract.
            match unsafe { self.load_all(&path) }.map_err(|error| error.context("OPDOCK_PLUGIN_PATH")) {
                Err(error) if !is_library(&path) && !path.exists() => self.remember_failure(absolute(&path)?, error)?,
                outcome => _ = outcome?,
            }
        }
        Ok(())
    }

    /// Adds a plugin that is part of the program, through the same ABI as a loaded one.
    ///
    /// It counts as built in: a loaded plugin's ops, kernels and schemes take the place of its own.
    pub fn link(&self, name: &str, register: impl FnOnce(&mut Plugin) -> Result<()>) -> Result<Arc<PluginInfo>> {
        // SAFETY: the SDK keeps the ABI's promises.
        unsafe { self.link_with(name, |plugin, _| register(plugin)) }
    }

    /// [`link`](Self::link) for a plugin that also adds definitions to the registrar itself.
    ///
    /// # Safety
    /// Those definitions keep the ABI's promises.
    #[doc(hidden)]
    pub unsafe fn link_with(
        &self,
        name: &str,
        register: impl FnOnce(&mut Plugin, *mut abi::Registrar) -> Result<()>,
    ) -> Result<Arc<PluginInfo>> {
        let _span = tracing::info_span!("link", plugin = name).entered();
        let candidate = Candidate {
            name: name.into(),
            version: env!("CARGO_PKG_VERSION").into(),
            abi_version: (abi::ABI_MAJOR, abi::ABI_MINOR),
            source: None,
            isolation: None,
            destroy: Some(destroy_instance),
        };
        let _loading = self.lock_loading()?;
        // SAFETY: the SDK keeps the ABI's promises, and `destroy_instance` belongs with `initialize`.
        unsafe { self.register(candidate, |raw, instance| initialize(raw, instance, |plugin| register(plugin, raw))) }
            .map_err(|error| error.context(format_args!("cannot link plugin '{name}'")))
    }

    unsafe fn load_library(&self, path: &Path) -> Result<Arc<PluginInfo>> {
        let _span = tracing::info_span!("load", path = %path.display(), isolated = self.isolation.is_some()).entered();
        let (_loading, file) = (self.lock_loading()?, LibraryFile::identify(path)?);
        let loaded = self.shared.registry.load().loaded(&file)?.map(|plugin| plugin.info.clone());
        match (loaded, self.isolation) {
            (Some(info), Some(_)) if info.isolation.is_none() => {
                Err(Error::failed_precondition("it is already loaded without isolation; load it with isolation first"))
            }
            (Some(info), _) => Ok(info),
            (None, Some(isolation)) => crate::isolate::register(self, path, file, isolation),
            #[cfg(target_os = "linux")]
            (None, None) if file.api()? == library::Api::TensorFlow && tensorflow::needs_isolation() => {
                crate::isolate::register(self, path, file, crate::Isolation::new())
            }
            // SAFETY: the caller trusts the library.
            (None, None) => unsafe {
                let (candidate, init) = Candidate::open(path, file)?;
                self.register(candidate, init)
            },
        }
    }

    /// Runs `init`, and publishes a registry with all that it offers. The caller holds the lock for loading.
    ///
    /// # Safety
    /// `init` keeps the ABI's promises, and the candidate's `destroy` belongs with it.
    pub(crate) unsafe fn register(
        &self,
        candidate: Candidate,
        init: impl FnOnce(*mut abi::Registrar, *mut *mut c_void) -> Code,
    ) -> Result<Arc<PluginInfo>> {
        let (mut registry, table) =
            (Registry::clone(&self.shared.registry.load()), HostTable::new(&self.shared, &candidate.name));
        // SAFETY: the same contract.
        let info = unsafe { candidate.initialize(table, init) }?.add_to(&mut registry, &self.shared)?;
        registry.failures.retain(|failure| Some(&failure.path) != info.path.as_ref());
        self.shared.registry.store(Arc::new(registry));
        self.cache.invalidate();
        Ok(info)
    }

    fn remember_failure(&self, path: PathBuf, error: Error) -> Result<()> {
        self.shared.logger.log(LogLevel::WARNING, "opdock", error.message());
        let _loading = self.lock_loading()?;
        let mut registry = Registry::clone(&self.shared.registry.load());
        registry.failures.retain(|failure| failure.path != path);
        registry.failures.push(LoadFailure { path, error });
        self.shared.registry.store(Arc::new(registry));
        Ok(())
    }

    fn lock_loading(&self) -> Result<Passage<'_>> {
        let nested = || Error::failed_precondition("a host cannot load a plugin from within the loading of another");
        self.shared.loading.get().enter().ok_or_else(nested)
    }
}

/// A bare name would send the system's loader on a search of its own.
fn absolute(path: &Path) -> Result<PathBuf> {
    ensure!(!path.as_os_str().is_empty(), "the path of a plugin is empty");
    std::path::absolute(path)
        .map_err(|error| Error::from(error).context(format_args!("cannot load '{}'", path.display())))
}

/// Whether the name ends like a shared library's, perhaps with a version after that: `libfoo.so.1.2`.
fn is_library(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let ending = name.split('.').skip(1).filter(|part| part.parse::<u32>().is_err()).last();
    ending == Some(DLL_EXTENSION)
}
