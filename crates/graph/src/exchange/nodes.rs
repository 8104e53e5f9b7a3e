//! Makes nodes of `NodeDef`s, for a graph and for the body of a function alike.

use foldhash::HashMap;
use opdock_host::{AttrValue, DType, Error, Result, Shape};
use opdock_plugin_api::ensure;

use super::names::Names;
use super::raise::{Constructs, raise};
use super::{ImportOptions, OUTPUT_SHAPES};
use crate::graph::{Draft, Name, Operator, Store, split_tensor_name, topological};
use crate::proto::{AttrEntry, NodeDef, Value, merge_exact, node_name};
use crate::{Library, Node, NodeId, Output};

pub(super) struct Importer<'a> {
    pub(super) library: &'a Library,
    /// The functions whose bodies are being made, outermost first.
    pub(super) callers: &'a [&'a str],
    pub(super) options: &'a ImportOptions,
    pub(super) has_old_placeholders: bool,
}

/// What the names in the defs stand for.
struct Scope<'a> {
    positions: HashMap<&'a str, usize>,
    /// By position, for the nodes that have been made.
    ids: Vec<Option<NodeId>>,
    mapped: HashMap<(&'a str, usize), Output>,
    mapped_controls: HashMap<&'a str, NodeId>,
    names: Names,
    extends: bool,
}

impl Importer<'_> {
    /// Gives the node for each def. After a failure, some may have been added.
    pub(super) fn add(&self, store: &mut Store, defs: &[NodeDef]) -> Result<Vec<NodeId>> {
        let Some(raised) = raise(self.library, defs)? else {
            return self.add_raised(store, defs, &Constructs::default());
        };
        let ids = self.add_raised(store, &raised.defs, &raised.constructs)?;
        Ok(raised.successors.iter().map(|position| ids[*position]).collect())
    }

    /// [`add`](Self::add) for defs without `Switch` and `Merge`, of which some may stand for `constructs`.
    pub(super) fn add_raised(
        &self,
        store: &mut Store,
        defs: &[NodeDef],
        constructs: &Constructs,
    ) -> Result<Vec<NodeId>> {
        let options = self.options;
        let mut scope = Scope {
            positions: HashMap::default(),
            ids: vec![None; defs.len()],
            mapped: options.inputs.iter().map(|(name, output)| (split_tensor_name(name), *output)).collect(),
            mapped_controls: options.mapped_controls.iter().map(|(name, node)| (name.as_str(), *node)).collect(),
            names: Names::choose(store, defs, options),
            extends: options.extends,
        };
        scope.positions.reserve(defs.len());
        for (position, def) in defs.iter().enumerate() {
            ensure!(scope.positions.insert(&def.name, position).is_none(), "two nodes are named '{}'", def.name);
        }
        for position in order(defs, &scope.positions)? {
            let def = &defs[position];
            let in_node = |error: Error| error.context(format_args!("node '{}'", def.name));
            let (name, mut draft) = (scope.names.of(&def.name), self.connect(store, def, &scope).map_err(in_node)?);
            let operator = match constructs.get(&def.name) {
                Some(construct) => construct.build(self, constructs, &name, store, &mut draft),
                None => self.describe(def, &mut draft, &scope.names),
            };
            scope.ids[position] = Some(store.add(Name::Exactly(name), operator.map_err(in_node)?, draft)?.id());
        }
        for (name, replacement) in &self.options.inputs {
            let check = || {
                let new = store.spec(*replacement)?.dtype;
                let old = match scope.dtype(store, name) {
                    Err(_) if options.allows_missing => new,
                    old => old?,
                };
                ensure!(old == new, "it is {old}, but its replacement is {new}");
                Ok(())
            };
            check().map_err(|error| error.context(format_args!("the mapped input '{name}'")))?;
        }
        for name in &options.required {
            let is_there = match name.strip_prefix('^') {
                Some(node) => scope.positions.contains_key(node),
                None => scope.dtype(store, name).is_ok(),
            };
            ensure!(is_there, "'{}' is asked for, but is not in the GraphDef", name.trim_start_matches('^'));
        }
        Ok(scope.ids.into_iter().flatten().collect())
    }

    /// A draft with the edges and the device of a def.
    fn connect(&self, store: &Store, def: &NodeDef, scope: &Scope) -> Result<Draft> {
        let device = if def.device.is_empty() { &self.options.device } else { &def.device };
        let mut draft = Draft { device: device.clone(), ..Draft::default() };
        let mut inherits_controls = false;
        for input in &def.input {
            if let Some(control) = input.strip_prefix('^') {
                if let Some(replacement) = scope.mapped_controls.get(control) {
                    draft.controls.push(*replacement);
                    continue;
                }
                draft.controls.push(scope.node(store, control)?);
            } else if let Some(replacement) = scope.mapped.get(&split_tensor_name(input)) {
                draft.inputs.push(*replacement);
                continue;
            } else {
                draft.inputs.extend(select(store.node(scope.node(store, node_name(input))?)?, input)?);
            }
            inherits_controls = true;
        }
        if !inherits_controls {
            draft.controls.extend(&self.options.controls);
        }
        Ok(draft)
    }

    /// Gives the draft the attrs of a def, and finds its operator.
    fn describe(&self, def: &NodeDef, draft: &mut Draft, names: &Names) -> Result<Operator> {
        let callees = def.attr.iter().filter_map(|attr| {
            let mut names = attr.value.functions().iter().map(|function| AttrValue::Function(function.name.clone()));
            let is_list = matches!(attr.value.value, Some(Value::List(_))) && names.len() > 0;
            Some((attr.key.clone(), if is_list { AttrValue::List(names.collect()) } else { names.next()? }))
        });
        let find = |name: &str| self.library.find_for(name, self.callers);
        let operator = Operator::find(self.library.host(), &def.op, &callees.collect::<Vec<_>>(), find)?;
        def.attr.iter().try_for_each(|attr| self.add_attr(draft, &operator, attr, names))?;
        operator.schema().map_or(Ok(()), |schema| merge_exact(schema, &mut draft.attrs))?;
        Ok(operator)
    }

    fn add_attr(&self, draft: &mut Draft, operator: &Operator, attr: &AttrEntry, names: &Names) -> Result<()> {
        let AttrEntry { key, value } = attr;
        let mut value = match value.to_value() {
            Err(_) if key.starts_with('_') => return Ok(()),
            value => value.map_err(|error| error.context(format_args!("attr '{key}'")))?,
        };
        match (key.as_str(), &mut value) {
            (OUTPUT_SHAPES, AttrValue::List(shapes)) => {
                let shape = |(index, item): (usize, &AttrValue)| match item {
                    AttrValue::Shape(shape) => Some((index, shape.clone())),
                    _ => None,
                };
                draft.declared.extend(shapes.iter().enumerate().filter_map(shape));
            }
            ("_class", AttrValue::List(groups)) => groups.iter_mut().for_each(|group| names.rename_group(group)),
            ("shape", AttrValue::Shape(shape)) if self.has_old_placeholders && shape.rank() == Some(0) => {
                if let Operator::Placeholder(_) = operator {
                    *shape = Shape::unknown();
                }
            }
            _ => {}
        }
        draft.attrs.push((key.clone(), value));
        Ok(())
    }
}

impl Scope<'_> {
    fn dtype(&self, store: &Store, tensor: &str) -> Result<DType> {
        let (node, index) = split_tensor_name(tensor);
        Ok(store.spec(self.node(store, node)?.output(index))?.dtype)
    }

    fn node(&self, store: &Store, name: &str) -> Result<NodeId> {
        let id = self.positions.get(name).and_then(|position| self.ids[*position]);
        let id = id.or_else(|| store.find(name).filter(|_| self.extends).map(Node::id));
        id.ok_or_else(|| Error::invalid_argument(format!("there is no node '{name}' to take an input from")))
    }
}

/// The positions of the defs, each after those of its inputs.
fn order(defs: &[NodeDef], positions: &HashMap<&str, usize>) -> Result<Vec<usize>> {
    let edge = |def: usize, input: usize| Some(positions.get(node_name(defs[def].input.get(input)?)).copied());
    topological(defs.len(), 0..defs.len(), edge).map_err(|cycle| cycle_error(defs, &cycle))
}

pub(super) fn cycle_error(defs: &[NodeDef], cycle: &[usize]) -> Error {
    const SHOWN: usize = 10;
    let mut names: Vec<_> = cycle.iter().take(SHOWN).map(|def| format!("'{}'", defs[*def].name)).collect();
    if cycle.len() > SHOWN {
        names.push(format!("{} more", cycle.len() - SHOWN));
    }
    Error::invalid_argument(format!("node {0} is in a cycle: {1} <- {0}", names[0], names.join(" <- ")))
}

/// The outputs of `node` that an input stands for. Only `node:output` can be several.
pub(super) fn select(node: &Node, input: &str) -> Result<impl Iterator<Item = Output> + use<>> {
    let mut parts = input.splitn(3, ':').skip(1);
    let one = |index: &str| index.parse().ok().and_then(|index: usize| Some(index..index.checked_add(1)?));
    let named = |name: &str| node.tensorflow_output_ranges().find(|output| output.0 == name).map(|output| output.1);
    let range = match (parts.next(), parts.next()) {
        (None, _) => Some(0..1),
        (Some(part), None) => one(part).or_else(|| named(part)),
        (Some(name), Some(index)) => named(name)
            .zip(index.parse().ok())
            .and_then(|(mut all, index)| all.nth(index).map(|index| index..index + 1)),
    };
    let (id, missing) = (node.id(), || format!("it takes '{input}', but {} has no such output", node.op()));
    let range = range.filter(|range| range.end <= node.specs().len());
    Ok(range.ok_or_else(|| Error::invalid_argument(missing()))?.map(move |index| id.output(index)))
}
