//! Raises the loops and conditionals that are made of `Switch` and `Merge` to `While`, `If` and `Case` nodes, so that
//! plans know one form only.
//!
//! First each node is found its region: the loop or the branch in which it runs. Then, from the innermost on, the nodes
//! of a region are cut out as the parts of a construct, and one def takes their place in the region around it. The
//! importer makes functions of the parts when it comes to that def, and knows the types and shapes of its inputs.

mod branches;
mod construct;
mod cut;
mod loops;
mod regions;

use std::cmp::Reverse;

use foldhash::HashMap;
use opdock_host::{Error, Result};
use opdock_plugin_api::ensure;

use self::construct::Construct;
use self::regions::{Family, Region, Role};
use super::OUTPUT_SHAPES;
use crate::Library;
use crate::flow::FlowKind;
use crate::graph::topological;
use crate::proto::{NodeDef, node_name};

/// The ops that are raised.
pub(super) const OPS: [&str; 7] = ["Switch", "_SwitchN", "Merge", "Enter", "Exit", "NextIteration", "LoopCond"];

/// By the name of the def that stands for each.
pub(super) type Constructs = HashMap<String, Construct>;

pub(super) struct Raised {
    /// The defs outside all loops and conditionals.
    pub(super) defs: Vec<NodeDef>,
    pub(super) constructs: Constructs,
    /// For each of the original defs, the position of its own new def, or of the one that it has gone into.
    pub(super) successors: Vec<usize>,
}

/// Its vectors have an entry for each def: first the original ones, and then those of the constructs so far.
struct Raiser<'a> {
    library: &'a Library,
    defs: Vec<NodeDef>,
    positions: HashMap<String, usize>,
    roles: Vec<Role>,
    regions: Vec<Region>,
    /// For a def that only passes a tensor on, the tensor at the start of that chain.
    origins: Vec<Option<String>>,
    /// The def of the construct that a def has gone into.
    owners: Vec<Option<usize>>,
    families: Vec<Family>,
    constructs: Constructs,
}

/// `None` if there is nothing to raise.
pub(super) fn raise(library: &Library, defs: &[NodeDef]) -> Result<Option<Raised>> {
    if !defs.iter().any(|def| is_raised(library, def)) {
        return Ok(None);
    }
    let (count, mut positions) = (defs.len(), HashMap::default());
    for (position, def) in defs.iter().enumerate() {
        ensure!(positions.insert(def.name.clone(), position).is_none(), "two nodes are named '{}'", def.name);
    }
    let mut raiser = Raiser {
        library,
        defs: defs.to_vec(),
        positions,
        roles: vec![Role::Plain; count],
        regions: vec![None; count],
        origins: vec![None; count],
        owners: vec![None; count],
        families: Vec::new(),
        constructs: Constructs::default(),
    };
    // A node may ask to lie beside one that is about to go.
    raiser.defs.iter_mut().for_each(|def| def.attr.retain(|attr| attr.key != "_class"));
    raiser.find_regions()?;

    let mut families: Vec<_> = (0..raiser.families.len()).collect();
    families.sort_by_key(|family| Reverse(raiser.families[*family].depth));
    for family in families {
        let (members, first) = (std::mem::take(&mut raiser.families[family].members), raiser.defs.len());
        match raiser.families[family].kind {
            FlowKind::While => raiser.raise_loop(family, &members)?,
            FlowKind::If | FlowKind::Case => raiser.raise_branches(family, &members)?,
        }
        members.iter().for_each(|member| _ = raiser.owners[*member].get_or_insert(first));
    }
    raiser.finish(count).map(Some)
}

/// A plugin's op or a function may have one of the names.
fn is_raised(library: &Library, def: &NodeDef) -> bool {
    OPS.contains(&def.op.as_str()) && !library.host().has_op(&def.op) && !library.contains(&def.op)
}

fn data_inputs(def: &NodeDef) -> impl Iterator<Item = &String> {
    def.input.iter().filter(|input| !input.starts_with('^'))
}

fn control_inputs(def: &NodeDef) -> impl Iterator<Item = &String> {
    def.input.iter().filter(|input| input.starts_with('^'))
}

/// The control input that waits for the node of an input.
fn control_on(input: &str) -> String {
    format!("^{}", node_name(input))
}

impl Raiser<'_> {
    /// The def that an input comes from. The importer finds any other node, or reports it.
    fn source(&self, input: &str) -> Option<usize> {
        self.positions.get(node_name(input)).copied()
    }

    fn blame(&self, def: usize, error: Error) -> Error {
        error.context(format_args!("node '{}'", self.defs[def].name))
    }

    /// A name that no def has.
    fn free_name(&self, stem: String) -> String {
        let numbered = (1_u64..).map(|number| format!("{stem}_{number}"));
        [stem.clone()].into_iter().chain(numbered).find(|name| !self.positions.contains_key(name)).unwrap_or_default()
    }

    /// Adds the def of a construct to the region around a family. `inside` are the defs that have gone into it.
    fn add_construct(&mut self, family: usize, def: NodeDef, construct: Construct, inside: &[usize]) {
        let (position, region) = (self.defs.len(), self.families[family].parent);
        inside.iter().for_each(|def| self.owners[*def] = Some(position));
        if let Some((outer, _)) = region {
            self.families[outer].members.push(position);
        }
        self.positions.insert(def.name.clone(), position);
        self.constructs.insert(def.name.clone(), construct);
        self.defs.push(def);
        self.roles.push(Role::Plain);
        self.regions.push(region);
        self.origins.push(None);
        self.owners.push(None);
    }

    /// Makes an `Exit` or a `Merge` give an output of a construct, so that its name still leads to the result.
    fn redirect(&mut self, def: usize, construct: &str, output: usize) {
        let keeps_shape = matches!(self.roles[def], Role::Exit(_));
        self.roles[def] = Role::Plain;
        let def = &mut self.defs[def];
        def.attr.retain(|attr| attr.key == "T" || (keeps_shape && attr.key == OUTPUT_SHAPES));
        (def.op, def.input) = ("Identity".into(), vec![format!("{construct}:{output}")]);
    }

    /// A `Switch` has become a `NoOp` by now, and stays only if something waits for it.
    fn finish(self, originals: usize) -> Result<Raised> {
        let roots = (0..self.defs.len()).filter(|def| self.regions[*def].is_none() && self.roles[*def] == Role::Plain);
        let edge = |def: usize, input: usize| Some(self.source(self.defs[def].input.get(input)?));
        let mut kept = topological(self.defs.len(), roots, edge).map_err(|cycle| {
            super::nodes::cycle_error(&self.defs, &cycle).context("a loop or a conditional needs its own result")
        })?;
        kept.sort_unstable();
        let successor = |def: usize| {
            let mut owners = std::iter::successors(Some(def), |def| self.owners[*def]);
            owners.find_map(|def| kept.binary_search(&def).ok()).expect("every construct is kept or has an owner")
        };
        let successors = (0..originals).map(successor).collect();
        let is_kept = |(position, def)| kept.binary_search(&position).is_ok().then_some(def);
        let defs = self.defs.into_iter().enumerate().filter_map(is_kept).collect();
        Ok(Raised { defs, constructs: self.constructs, successors })
    }
}
