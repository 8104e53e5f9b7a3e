//! A registered scheme, whose filesystem is made on first use in each process.

#![allow(unsafe_code)]

use std::sync::{Arc, OnceLock};

use opdock_plugin_api::boundary::{StringList, fetch, import_filesystem};

use crate::fork::PerProcess;
use crate::fs::Filesystem;
use crate::load::{Instance, SchemeCallback};
use crate::reentry::Gate;
use crate::{Code, Error, Result};

pub(crate) struct Scheme {
    pub(crate) name: String,
    pub(crate) plugin: Arc<Instance>,
    callback: SchemeCallback,
    options: Vec<String>,
    mount: PerProcess<Mount>,
}

/// If making the filesystem fails, the next use tries again.
#[derive(Default)]
struct Mount {
    filesystem: OnceLock<Arc<dyn Filesystem>>,
    making: Gate,
    replacing: Gate,
}

impl Scheme {
    pub(crate) fn new(name: String, callback: SchemeCallback, options: Vec<String>, plugin: Arc<Instance>) -> Scheme {
        Scheme { name, plugin, callback, options, mount: PerProcess::default() }
    }

    pub(super) fn filesystem(&self) -> Result<&dyn Filesystem> {
        let Mount { filesystem, making, .. } = self.mount.get();
        if let Some(filesystem) = filesystem.get() {
            return Ok(&**filesystem);
        }
        let circular = || Error::failed_precondition("the scheme is used by its own set-up");
        let _making = making.enter().ok_or_else(circular)?;
        let made = match filesystem.get() {
            Some(made) => made.clone(),
            None => self
                .create()
                .map_err(|error| error.context(format_args!("cannot set up the scheme '{}'", self.name)))?,
        };
        Ok(&**filesystem.get_or_init(|| made))
    }

    pub(crate) fn create(&self) -> Result<Arc<dyn Filesystem>> {
        let (SchemeCallback { data, create }, options) = (self.callback, StringList::new(&self.options)?);
        // SAFETY: the plugin is alive, and the filesystem that it gives keeps it so.
        unsafe {
            import_filesystem(fetch(|out, error| create(data, options.as_abi(), out, error))?, self.plugin.clone())
        }
    }

    /// Held while the host checks a file's version and replaces it, for a filesystem that cannot do both in one step.
    pub(super) fn replacing(&self) -> &Gate {
        &self.mount.get().replacing
    }

    /// Whether this is the built-in local filesystem.
    pub(super) fn is_local(&self) -> bool {
        self.name == "file" && self.plugin.is_built_in()
    }

    /// Names the plugin in an error that is its own fault.
    pub(super) fn blame(&self, error: Error) -> Error {
        if error.code() == Code::INTERNAL {
            error.context(format_args!("plugin '{}'", self.plugin.info.name))
        } else {
            error
        }
    }
}
