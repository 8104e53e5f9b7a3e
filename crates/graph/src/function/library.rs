//! Functions by name.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, RwLock};

use opdock_host::{Error, Host, Result};
use opdock_plugin_api::ensure;

use super::Function;
use crate::graph::is_op;
use crate::{GradientFn, sync};

/// The functions that can be called by name, like the ops of a host. Clones are the same library.
#[derive(Clone)]
pub struct Library {
    host: Host,
    contents: Arc<RwLock<Contents>>,
}

#[derive(Default)]
struct Contents {
    functions: BTreeMap<String, Function>,
    gradients: BTreeMap<String, String>,
    gradient_fns: BTreeMap<String, GradientFn>,
}

impl Library {
    /// An empty library.
    pub fn new(host: &Host) -> Library {
        Library { host: host.clone(), contents: Arc::default() }
    }

    /// The host whose ops the functions use.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// Adds a function. Adding the same one again does nothing, but no op and no other function may have its name.
    pub fn add(&self, function: &Function) -> Result<()> {
        let name = function.name();
        ensure!(!is_op(&self.host, name), "function '{name}' has the name of an op");
        let mut contents = sync::write(&self.contents);
        let known = contents.functions.entry(name.into()).or_insert_with(|| function.clone());
        ensure!(known.is(function), "the library already has another function '{name}'");
        Ok(())
    }

    /// Takes a function out, with the note of its gradient. Nodes that call it keep it.
    pub fn remove(&self, name: &str) -> Result<()> {
        let mut contents = sync::write(&self.contents);
        contents.functions.remove(name).ok_or_else(|| missing(name))?;
        contents.gradients.remove(name);
        contents.gradient_fns.remove(name);
        Ok(())
    }

    /// Whether it has a function of this name.
    pub fn contains(&self, name: &str) -> bool {
        sync::read(&self.contents).functions.contains_key(name)
    }

    /// The function of this name.
    pub fn get(&self, name: &str) -> Result<Function> {
        self.find(name)?.ok_or_else(|| missing(name))
    }

    /// The names of the functions, sorted.
    pub fn names(&self) -> Vec<String> {
        sync::read(&self.contents).functions.keys().cloned().collect()
    }

    /// Notes that one function is the gradient of another: it takes that one's inputs and the gradients of its outputs,
    /// and gives the gradients of its inputs.
    pub fn set_gradient(&self, function: &str, gradient: &str) -> Result<()> {
        let mut contents = sync::write(&self.contents);
        if let Some(name) = [function, gradient].into_iter().find(|name| !contents.functions.contains_key(*name)) {
            return Err(missing(name));
        }
        let known = contents.gradients.entry(function.into()).or_insert_with(|| gradient.into());
        ensure!(known == gradient, "function '{function}' already has the gradient '{known}'");
        Ok(())
    }

    /// The name of the function that was noted as the gradient of this one.
    pub fn gradient(&self, function: &str) -> Option<String> {
        sync::read(&self.contents).gradients.get(function).cloned()
    }

    /// Makes `rule` the gradient of an op or of a function, in place of any other. Exports do not include it.
    pub fn set_gradient_fn(&self, name: &str, rule: GradientFn) -> Result<()> {
        if !self.contains(name) {
            self.host.op(name)?;
        }
        sync::write(&self.contents).gradient_fns.insert(name.into(), rule);
        Ok(())
    }

    pub(crate) fn gradient_fn(&self, name: &str) -> Option<GradientFn> {
        sync::read(&self.contents).gradient_fns.get(name).cloned()
    }

    pub(crate) fn find(&self, name: &str) -> Result<Option<Function>> {
        Ok(sync::read(&self.contents).functions.get(name).cloned())
    }
}

fn missing(name: &str) -> Error {
    Error::not_found(format!("there is no function '{name}'"))
}

impl fmt::Debug for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.names()).finish()
    }
}
