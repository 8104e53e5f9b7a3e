//! Functions in the form in which workers get them.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, PoisonError};

use opdock_graph::{Function, Library};
use opdock_host::Result;
use opdock_tensorflow_proto::service::{Item, RegisterFunctionOp};
use opdock_tensorflow_proto::{AttrEntry, Message, Value};

/// The name by which TensorFlow asks for a variable that is shared with nobody, and goes with its last handle.
const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";
const MAX_CACHED: usize = 1 << 10;

/// A function with all that it calls. Their names end in a hash of them all, because a worker has one table of
/// functions, and a client can have many of one name.
pub(super) struct Registration(RegisterFunctionOp);

impl Registration {
    fn new(function: &Function) -> Result<Registration> {
        let closure = Library::new(function.body().host());
        closure.add(function)?;
        let mut library = closure.to_def()?;
        let mut hasher = DefaultHasher::new();
        library.encode_to_vec().hash(&mut hasher);
        let names: Vec<_> = library.function.iter().map(|def| def.signature.name.clone()).collect();
        let rename = |name: &mut String| {
            if names.contains(name) {
                *name = format!("{name}_{:016x}", hasher.finish());
            }
        };
        for def in &mut library.function {
            rename(&mut def.signature.name);
            for node in &mut def.node_def {
                // Only a function whose requests its device satisfies is sent.
                node.device.clear();
                rename(&mut node.op);
                name_variable(&node.op, &mut node.attr);
                for attr in &mut node.attr {
                    if let Some(Value::Func(callee)) = &mut attr.value.value {
                        rename(&mut callee.name);
                    }
                }
            }
        }
        let own = names.iter().position(|name| name == function.name()).unwrap_or_default();
        Ok(Registration(RegisterFunctionOp { function_def: library.function.remove(own), library }))
    }

    pub(super) fn name(&self) -> &str {
        &self.0.function_def.signature.name
    }

    pub(super) fn item(&self) -> Item {
        Item::RegisterFunction(Box::new(self.0.clone()))
    }
}

/// To TensorFlow, all variables without a name are the same one.
pub(super) fn name_variable(op: &str, attrs: &mut [AttrEntry]) {
    let is_unnamed =
        |attr: &&mut AttrEntry| attr.key == "shared_name" && attr.value.value == Some(Value::S(Vec::new()));
    if op == "VarHandleOp"
        && let Some(attr) = attrs.iter_mut().find(is_unnamed)
    {
        attr.value.value = Some(Value::S(ANONYMOUS.into()));
    }
}

/// The functions that were called lately, by the address of their bodies. Each is kept, so that no other gets it.
#[derive(Default)]
pub(super) struct Registrations(Mutex<HashMap<usize, (Function, Arc<Registration>)>>);

impl Registrations {
    pub(super) fn of(&self, function: &Function) -> Result<Arc<Registration>> {
        let key = std::ptr::from_ref(function.body()).addr();
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, registration)) = known.get(&key) {
            return Ok(registration.clone());
        }
        if known.len() >= MAX_CACHED {
            known.clear();
        }
        let registration = Arc::new(Registration::new(function)?);
        known.insert(key, (function.clone(), registration.clone()));
        Ok(registration)
    }
}
