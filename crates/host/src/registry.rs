//! What is registered: ops, kernels and schemes, and the rules for adding to them.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashMap;
use opdock_plugin_api::abi::AttrKind;

use crate::files::Scheme;
use crate::load::{Instance, KernelCallbacks, LibraryFile, ShapeCallback};
use crate::schema::RuleKind;
use crate::suggest::{did_you_mean, list};
use crate::{AttrValue, DType, Device, Error, Isolation, OpSchema, Result};

/// A plugin that has been loaded.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PluginInfo {
    /// The name that it gives itself.
    pub name: String,
    /// The version that it gives itself. May be empty.
    pub version: String,
    /// The absolute path of its library. A built-in plugin has none.
    pub path: Option<PathBuf>,
    /// How it runs in a child process, if it does.
    pub isolation: Option<Isolation>,
    /// The major and minor version of the ABI that it was built with.
    pub abi_version: (u32, u32),
    /// The namespace of its ops: the one that its loader gave, or else its own.
    pub namespace: Option<String>,
    /// The full names of the ops that it declares.
    pub ops: Vec<String>,
    /// The kernels that it adds.
    pub kernels: Vec<KernelInfo>,
    /// The schemes that it adds.
    pub schemes: Vec<String>,
}

impl fmt::Display for PluginInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.path {
            Some(path) => write!(f, "plugin '{}' ({})", self.name, path.display()),
            None => write!(f, "built-in plugin '{}'", self.name),
        }
    }
}

/// A library in a scanned folder that did not load.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LoadFailure {
    /// Its absolute path.
    pub path: PathBuf,
    /// Why it did not load.
    pub error: Error,
}

/// What decides whether a kernel is chosen. It prints as `CPU, T in {float, double}`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelInfo {
    /// The op that it implements.
    pub op: String,
    /// The type of device that it runs on.
    pub device: Device,
    /// Type attributes, each with the types that the kernel handles.
    pub constraints: Vec<(String, Vec<DType>)>,
    /// The inputs and outputs that lie in host memory, whatever the device.
    pub host_memory: Vec<String>,
    /// The highest priority wins.
    pub priority: i32,
    /// The name of its plugin.
    pub plugin: String,
    /// A built-in kernel loses to every loaded one, whatever their priorities.
    pub is_built_in: bool,
    /// Whether it refuses all that the op's shape function refuses, so that the host does not run that first.
    pub checks_shapes: bool,
    /// Whether a `scalar` input may lie on its device too.
    pub takes_device_scalars: bool,
}

impl KernelInfo {
    fn precedence(&self) -> (bool, i32) {
        (!self.is_built_in, self.priority)
    }

    /// Whether some call would match both kernels.
    pub fn overlaps(&self, other: &KernelInfo) -> bool {
        let disjoint = |(attr, types): &(String, Vec<DType>)| {
            other.constraints.iter().any(|(name, others)| name == attr && !others.iter().any(|t| types.contains(t)))
        };
        self.op == other.op && self.device == other.device && !self.constraints.iter().any(disjoint)
    }

    /// Whether the kernel handles these values of the schema's attributes.
    pub(crate) fn accepts(&self, schema: &OpSchema, attrs: &[AttrValue]) -> bool {
        self.constraints.iter().all(|(name, types)| {
            let handled = |item: &AttrValue| matches!(item, AttrValue::Type(dtype) if types.contains(dtype));
            schema.attr_index(name).is_some_and(|index| attrs[index].items().iter().all(handled))
        })
    }

    fn check_against(&self, schema: &OpSchema) -> Result<()> {
        let is_type = |name: &str| schema.attr(name).is_some_and(|attr| attr.kind == AttrKind::TYPE);
        let is_arg = |name: &str| schema.inputs.iter().chain(&schema.outputs).any(|arg| arg.name == name);
        let problem = match self.constraints.iter().find(|(name, _)| !is_type(name)) {
            Some((name, _)) => format!("constrains '{name}', which is not a type attr"),
            None => match self.host_memory.iter().find(|name| !is_arg(name)) {
                Some(name) => format!("wants '{name}' in host memory, which is not an input or output"),
                None => return Ok(()),
            },
        };
        Err(Error::invalid_argument(format!(
            "a kernel of plugin '{}' {problem} of op {} in plugin '{}'",
            self.plugin, schema.name, schema.plugin
        )))
    }
}

impl fmt::Display for KernelInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.device)?;
        self.constraints.iter().try_for_each(|(attr, types)| match types[..] {
            [dtype] => write!(f, ", {attr}={dtype}"),
            _ => write!(f, ", {attr} in {{{}}}", list(types)),
        })
    }
}

pub(crate) struct Op {
    pub(crate) schema: Arc<OpSchema>,
    pub(crate) shape: Option<ShapeCallback>,
    pub(crate) plugin: Arc<Instance>,
}

impl Op {
    /// Whether the kernel was written for an op whose place this one has taken.
    fn shadows(&self, kernel: &Kernel) -> bool {
        kernel.plugin.origin() < self.plugin.origin()
    }
}

pub(crate) struct Kernel {
    pub(crate) info: KernelInfo,
    pub(crate) callbacks: KernelCallbacks,
    pub(crate) plugin: Arc<Instance>,
}

/// One state of a host's registry. A load changes a copy, so a failure leaves nothing behind.
#[derive(Clone, Default)]
pub(crate) struct Registry {
    ops: HashMap<Arc<str>, Arc<Op>>,
    /// The full names that a bare name, or one in TensorFlow's form, may stand for.
    aliases: HashMap<String, Vec<Arc<str>>>,
    /// By op, in order of precedence. The op need not exist yet.
    kernels: HashMap<Arc<str>, Vec<Arc<Kernel>>>,
    schemes: HashMap<String, Arc<Scheme>>,
    pub(crate) plugins: Vec<Arc<Instance>>,
    pub(crate) failures: Vec<LoadFailure>,
}

impl Registry {
    pub(crate) fn op(&self, name: &str) -> Result<&Arc<Op>> {
        self.ops.get(self.full_name(name)).ok_or_else(|| {
            if let Some(choices) = self.aliases.get(name) {
                return Error::invalid_argument(format!(
                    "'{name}' may be any of the ops {}; give the full name",
                    list(choices)
                ));
            }
            let known =
                self.ops.values().map(|op| if name.contains('.') { &op.schema.name } else { op.schema.bare_name() });
            let mut hint = did_you_mean(name, known.collect::<BTreeSet<_>>());
            if let Some(kernel) = self.kernels(name).next() {
                hint = format!("; {} has a kernel for it, so load the plugin that declares it too", kernel.plugin.info);
            } else if hint.is_empty() {
                hint = "; load the plugin that declares it".into();
            }
            Error::not_found(format!("there is no op '{name}'{hint}{}", self.mention_failures()))
        })
    }

    pub(crate) fn has_op(&self, name: &str) -> bool {
        self.ops.contains_key(name) || self.aliases.contains_key(name)
    }

    /// The full name of the one op that `name` stands for, or else `name`.
    pub(crate) fn full_name<'a>(&'a self, name: &'a str) -> &'a str {
        match self.aliases.get(name).map(Vec::as_slice) {
            Some([only]) if !self.ops.contains_key(name) => only,
            _ => name,
        }
    }

    pub(crate) fn schemas(&self) -> Vec<Arc<OpSchema>> {
        let mut schemas: Vec<_> = self.ops.values().map(|op| op.schema.clone()).collect();
        schemas.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        schemas
    }

    /// The kernels of an op, in order of precedence. Those of an op that has been shadowed do not count.
    pub(crate) fn kernels(&self, op: &str) -> impl Iterator<Item = &Arc<Kernel>> {
        let op_now = self.ops.get(op);
        self.kernels.get(op).into_iter().flatten().filter(move |kernel| !op_now.is_some_and(|op| op.shadows(kernel)))
    }

    /// `name` is in lower case.
    pub(crate) fn scheme(&self, name: &str) -> Result<&Arc<Scheme>> {
        self.schemes.get(name).ok_or_else(|| {
            let mut known: Vec<_> = self.schemes.keys().collect();
            known.sort_unstable();
            Error::unimplemented(format!(
                "there is no filesystem for the scheme '{name}' (there are: {}); load a plugin that has one{}",
                list(known),
                self.mention_failures()
            ))
        })
    }

    /// The plugin that was loaded from this file into a namespace, or into its own. Fails if the file has changed since.
    pub(crate) fn loaded(&self, file: &LibraryFile, namespace: Option<&str>) -> Result<Option<&Arc<Instance>>> {
        let is_there =
            |plugin: &&Arc<Instance>| plugin.info.namespace.as_deref() == namespace.or(plugin.own_namespace.as_deref());
        let mut libraries =
            self.plugins.iter().filter(is_there).filter_map(|plugin| Some((plugin, plugin.library.as_ref()?)));
        let found = libraries.find(|(_, earlier)| file.is_version_of(earlier));
        found.map(|(plugin, earlier)| file.check_same_as(earlier).map(|()| plugin)).transpose()
    }

    /// A line for each library that might have had what is missing.
    pub(crate) fn mention_failures(&self) -> String {
        const SHOWN: usize = 5;
        let mut notes: String =
            self.failures.iter().take(SHOWN).map(|failure| format!("\nnote: {}", failure.error)).collect();
        if self.failures.len() > SHOWN {
            notes += &format!("\nnote: {} more libraries failed to load", self.failures.len() - SHOWN);
        }
        notes
    }

    pub(crate) fn add_op(&mut self, op: Op) -> Result<()> {
        let name = Arc::<str>::from(op.schema.name.as_str());
        let owner = self.ops.get(&name).map(|other| &other.plugin);
        if takes_name(&format!("op '{name}'"), &op.plugin, owner)? {
            let schema = op.schema.clone();
            let is_new = self.ops.insert(name.clone(), Arc::new(op)).is_none();
            if is_new && schema.namespace().is_some() {
                for alias in [schema.bare_name().into(), schema.tensorflow_name()] {
                    self.aliases.entry(alias).or_default().push(name.clone());
                }
            }
            self.kernels(&name).try_for_each(|kernel| kernel.info.check_against(&schema))?;
        }
        Ok(())
    }

    /// Fails if the tangent op of an op is loaded and does not fit it.
    pub(crate) fn check_tangent(&self, name: &str) -> Result<()> {
        let schema = &self.op(name)?.schema;
        let Some(rule) = &schema.tangent else { return Ok(()) };
        self.ops
            .get(self.full_name(&rule.name))
            .map_or(Ok(()), |op| schema.check_rule(RuleKind::Tangent, rule, &op.schema))
    }

    pub(crate) fn add_kernel(&mut self, kernel: Kernel) -> Result<()> {
        let info = &kernel.info;
        let op = self.ops.get(info.op.as_str());
        let counts = |kernel: &Kernel| !op.is_some_and(|op| op.shadows(kernel));
        if let Some(op) = op.filter(|_| counts(&kernel)) {
            info.check_against(&op.schema)?;
        }
        let kernels = self.kernels.entry(info.op.as_str().into()).or_default();
        kernels.retain(|earlier| !kernel.plugin.is_reload_of(&earlier.plugin));
        let mut rivals = kernels.iter().filter(|rival| counts(rival) && counts(&kernel));
        if let Some(tie) = rivals.find(|k| k.info.precedence() == info.precedence() && k.info.overlaps(info)) {
            return Err(Error::already_exists(format!(
                "the kernel for {} ({info}) of {} ties at priority {} with one ({}) of {}; give one a higher priority",
                info.op, kernel.plugin.info, info.priority, tie.info, tie.plugin.info
            )));
        }
        kernels.push(Arc::new(kernel));
        kernels.sort_by_key(|kernel| Reverse(kernel.info.precedence()));
        Ok(())
    }

    pub(crate) fn add_scheme(&mut self, scheme: Scheme) -> Result<()> {
        let owner = self.schemes.get(&scheme.name).map(|other| &other.plugin);
        // A scheme has no namespace. The same build keeps it, and the files in its memory; a new build takes it over.
        let is_taken = match owner.filter(|owner| scheme.plugin.is_reload_of(owner)) {
            Some(earlier) => scheme.plugin.library != earlier.library,
            None => takes_name(&format!("scheme '{}'", scheme.name), &scheme.plugin, owner)?,
        };
        if is_taken {
            self.schemes.insert(scheme.name.clone(), Arc::new(scheme));
        }
        Ok(())
    }
}

/// Whether `plugin` gets a name that `owner` may have. That goes by their origins, in either order.
fn takes_name(thing: &str, plugin: &Arc<Instance>, owner: Option<&Arc<Instance>>) -> Result<bool> {
    match owner {
        None => Ok(true),
        Some(owner) if owner.origin() != plugin.origin() => Ok(owner.origin() < plugin.origin()),
        Some(owner) if Arc::ptr_eq(owner, plugin) => {
            Err(Error::already_exists(format!("{} registers {thing} twice; rename one", plugin.info)))
        }
        Some(owner) => Err(Error::already_exists(format!(
            "{thing} of {} is already registered by {}; load only one of them{}",
            plugin.info,
            owner.info,
            if thing.starts_with("op ") { ", or give one a namespace" } else { "" }
        ))),
    }
}
