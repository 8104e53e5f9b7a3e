//! Functions in the form in which workers get them.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use opdock_graph::{Function, Library};
use opdock_host::Result;
use opdock_tensorflow_proto::service::{Item, RegisterFunctionOp};
use opdock_tensorflow_proto::{AttrEntry, FunctionDef, Message, Value};

/// The name by which TensorFlow asks for a variable that is shared with nobody, and goes with its last handle.
const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

/// A function with all that it calls. Their names end in a hash of them all, because a worker has one table of
/// functions, and a client can have many of one name.
pub(super) struct Registration {
    name: String,
    /// Each is registered on its own, since a worker frees only those that were.
    functions: Vec<FunctionDef>,
}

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
                    match &mut attr.value.value {
                        Some(Value::Func(callee)) => rename(&mut callee.name),
                        Some(Value::List(list)) => list.func.iter_mut().for_each(|callee| rename(&mut callee.name)),
                        _ => {}
                    }
                }
            }
        }
        let own = names.iter().position(|name| name == function.name()).unwrap_or_default();
        Ok(Registration { name: library.function[own].signature.name.clone(), functions: library.function })
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    /// The name of each function, and the item that registers it.
    pub(super) fn items(&self) -> impl Iterator<Item = (String, Item)> {
        let item =
            |def: &FunctionDef| Item::RegisterFunction(Box::new(RegisterFunctionOp { function_def: def.clone() }));
        self.functions.iter().map(move |def| (def.signature.name.clone(), item(def)))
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

/// The functions that have been called, by address. One that has been dropped goes when the next new one comes.
#[derive(Default)]
pub(super) struct Registrations(Mutex<HashMap<usize, Called>>);

struct Called {
    function: Weak<dyn Send + Sync>,
    registration: Arc<Registration>,
}

impl Registrations {
    pub(super) fn of(&self, function: &Function) -> Result<Arc<Registration>> {
        let (liveness, mut known) = (function.liveness(), self.0.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some(called) = known.get(&liveness.as_ptr().addr()) {
            return Ok(called.registration.clone());
        }
        // Equal functions share one registration, so that a worker keeps it until the last of them has gone.
        let new = Registration::new(function)?;
        let equal = known.values().map(|called| &called.registration).find(|other| other.name == new.name);
        let registration = equal.cloned().unwrap_or_else(|| Arc::new(new));
        known.retain(|_, called| called.function.strong_count() > 0);
        known.insert(liveness.as_ptr().addr(), Called { function: liveness, registration: registration.clone() });
        Ok(registration)
    }
}
