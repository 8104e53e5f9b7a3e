//! Finds the loop or the branch in which each node runs.

use foldhash::HashMap;
use opdock_host::{Error, Result};
use opdock_plugin_api::ensure;

use super::{Raiser, control_inputs, data_inputs, is_raised};
use crate::exchange::nodes::cycle_error;
use crate::flow::FlowKind;
use crate::function::MAX_DEPTH;
use crate::graph::topological;
use crate::proto::{NodeDef, Value};

/// The most outputs of a `_SwitchN`.
const MAX_BRANCHES: i64 = 1 << 16;

/// A family and one of its branches, of which a loop has one. `None` is outside all of them.
pub(super) type Region = Option<(usize, usize)>;

/// A loop, or all the conditionals in one region that have the same predicate.
pub(super) struct Family {
    pub(super) kind: FlowKind,
    pub(super) branches: usize,
    pub(super) parent: Region,
    pub(super) depth: usize,
    /// The defs in its regions but in none further in, and those that lead into and out of them.
    pub(super) members: Vec<usize>,
}

/// What a def does for the flow of control. A number is a family. The defs of all other roles lie in their loop.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Plain,
    /// It lies outside a conditional, and each of its outputs in a branch.
    Switch(usize),
    /// It lies outside a conditional, and takes a tensor from each branch.
    Merge(usize),
    /// It lies outside a loop.
    Exit(usize),
    Enter,
    LoopMerge,
    LoopCond,
    LoopSwitch,
    NextIteration,
}

/// How families are found again: loops by the names of their frames, and conditionals by their predicates.
#[derive(Default)]
struct Known {
    loops: HashMap<Vec<u8>, usize>,
    conditionals: HashMap<(Region, String, usize), usize>,
    /// The `Enter`s of each frame.
    entries: HashMap<Vec<u8>, Vec<usize>>,
}

pub(super) fn attr<'a>(def: &'a NodeDef, name: &str) -> Option<&'a Value> {
    def.attr.iter().find(|attr| attr.key == name)?.value.value.as_ref()
}

fn frame_name(def: &NodeDef) -> &[u8] {
    if let Some(Value::S(name)) = attr(def, "frame_name") { name } else { &[] }
}

/// Which output of its node an input is, if that node is a `Switch` or has only one output.
pub(super) fn port(input: &str) -> usize {
    let index = input.rsplit_once(':').and_then(|(_, index)| index.parse().ok()).unwrap_or(0_usize);
    index.saturating_add(usize::from(input.split(':').nth(1) == Some("output_true")))
}

impl Raiser<'_> {
    pub(super) fn find_regions(&mut self) -> Result<()> {
        let mut known = Known::default();
        for def in (0..self.defs.len()).filter(|def| self.is(*def, "Enter")) {
            known.entries.entry(frame_name(&self.defs[def]).into()).or_default().push(def);
        }
        for def in self.order(&known)? {
            let (role, region) = self.place(def, &mut known).map_err(|error| self.blame(def, error))?;
            (self.roles[def], self.regions[def]) = (role, region);
            let passes_on = matches!(role, Role::Switch(_) | Role::LoopSwitch) || self.defs[def].op == "Identity";
            self.origins[def] =
                data_inputs(&self.defs[def]).next().filter(|_| passes_on).map(|it| self.origin(it).into());
            if let Role::Switch(family) | Role::Merge(family) | Role::Exit(family) = role {
                self.families[family].members.push(def);
            }
            if let Some((family, _)) = region {
                self.families[family].members.push(def);
            }
        }
        Ok(())
    }

    fn is(&self, def: usize, op: &str) -> bool {
        self.defs[def].op == op && is_raised(self.library, &self.defs[def])
    }

    fn is_back_edge(&self, def: usize, input: &str) -> bool {
        self.is(def, "Merge") && self.source(input).is_some_and(|source| self.is(source, "NextIteration"))
    }

    /// Each def comes after its inputs but for a loop's back edges, and an `Enter` after the inputs of its whole frame.
    fn order(&self, known: &Known) -> Result<Vec<usize>> {
        let mut edges: Vec<Vec<_>> = (self.defs.iter().enumerate())
            .map(|(def, NodeDef { input, .. })| {
                input.iter().filter(|input| !self.is_back_edge(def, input)).filter_map(|it| self.source(it)).collect()
            })
            .collect();
        for entries in known.entries.values() {
            for other in &entries[1..] {
                let own = std::mem::replace(&mut edges[*other], vec![entries[0]]);
                edges[entries[0]].extend(own);
            }
        }
        let edge = |def: usize, position: usize| edges[def].get(position).map(|source| Some(*source));
        topological(edges.len(), 0..edges.len(), edge).map_err(|cycle| cycle_error(&self.defs, &cycle))
    }

    /// The first tensor that has the value of this one, in the shortest form of its name.
    pub(super) fn origin<'a>(&'a self, input: &'a str) -> &'a str {
        let short = input.strip_suffix(":0").filter(|node| !node.contains(':')).unwrap_or(input);
        self.source(input).and_then(|source| self.origins[source].as_deref()).unwrap_or(short)
    }

    pub(super) fn region_of(&self, input: &str) -> Region {
        let source = self.source(input)?;
        match self.roles[source] {
            Role::Switch(family) if !input.starts_with('^') => Some((family, port(input))),
            _ => self.regions[source],
        }
    }

    fn depth(&self, region: Region) -> usize {
        region.map_or(0, |(family, _)| self.families[family].depth)
    }

    /// The region in which all these inputs are at hand.
    fn innermost<'a>(&self, start: Region, inputs: impl IntoIterator<Item = &'a String>) -> Result<Region> {
        inputs.into_iter().try_fold(start, |so_far, input| {
            let own = self.region_of(input);
            let exists = own.is_none_or(|(family, branch)| branch < self.families[family].branches);
            ensure!(exists, "it takes '{input}', but that node has no such output");
            let (inner, outer) = if self.depth(own) > self.depth(so_far) { (own, so_far) } else { (so_far, own) };
            let mut around =
                std::iter::successors(Some(inner), |it| it.map(|(family, _)| self.families[family].parent));
            ensure!(around.any(|it| it == outer), "'{input}' lies in another loop or branch than its other inputs");
            Ok(inner)
        })
    }

    fn add_family(&mut self, kind: FlowKind, branches: usize, parent: Region) -> Result<usize> {
        let depth = self.depth(parent) + 1;
        if depth >= MAX_DEPTH {
            return Err(Error::resource_exhausted(format!("loops and conditionals nest {MAX_DEPTH} deep or more")));
        }
        self.families.push(Family { kind, branches, parent, depth, members: Vec::new() });
        Ok(self.families.len() - 1)
    }

    fn loop_of(&self, region: Region) -> Result<usize> {
        let family = region.map(|region| region.0).filter(|family| self.families[*family].kind == FlowKind::While);
        family.ok_or_else(|| Error::invalid_argument("it does not lie directly in a loop"))
    }

    fn place(&mut self, position: usize, known: &mut Known) -> Result<(Role, Region)> {
        let def = &self.defs[position];
        if !is_raised(self.library, def) {
            return Ok((Role::Plain, self.innermost(None, &def.input)?));
        }
        if def.op == "Merge" {
            return self.place_merge(position);
        }
        let (count, expected) = (data_inputs(def).count(), if def.op.contains("Switch") { 2 } else { 1 });
        ensure!(count == expected, "op {} has {expected} inputs, but got {count}", def.op);
        ensure!(control_inputs(def).eq(&def.input[count..]), "its control inputs have to come last");
        let region = self.innermost(None, &def.input)?;
        let in_loop = |role| self.loop_of(region).map(|_| (role, region));
        match def.op.as_str() {
            "Exit" => self.loop_of(region).map(|family| (Role::Exit(family), self.families[family].parent)),
            "LoopCond" => in_loop(Role::LoopCond),
            "NextIteration" => in_loop(Role::NextIteration),
            "Enter" => {
                let frame = frame_name(def).to_vec();
                if !known.loops.contains_key(&frame) {
                    let inputs = known.entries[&frame].iter().flat_map(|entry| &self.defs[*entry].input);
                    let parent = self.innermost(None, inputs)?;
                    known.loops.insert(frame.clone(), self.add_family(FlowKind::While, 1, parent)?);
                }
                Ok((Role::Enter, Some((known.loops[&frame], 0))))
            }
            op => {
                let predicate = self.origin(&def.input[1]).to_string();
                if self.source(&def.input[1]).is_some_and(|source| self.roles[source] == Role::LoopCond) {
                    return in_loop(Role::LoopSwitch);
                }
                let (kind, branches) = match (op, attr(def, "num_outs")) {
                    ("Switch", _) => (FlowKind::If, 2),
                    (_, Some(Value::I(count @ 1..=MAX_BRANCHES))) => (FlowKind::Case, *count as usize),
                    _ => return Err(Error::invalid_argument(format!("num_outs has to be from 1 to {MAX_BRANCHES}"))),
                };
                let key = (region, predicate, branches);
                if !known.conditionals.contains_key(&key) {
                    known.conditionals.insert(key.clone(), self.add_family(kind, branches, region)?);
                }
                Ok((Role::Switch(known.conditionals[&key]), region))
            }
        }
    }

    fn place_merge(&mut self, position: usize) -> Result<(Role, Region)> {
        let def = &self.defs[position];
        let forward = def.input.iter().filter(|input| !self.is_back_edge(position, input));
        if forward.clone().count() < def.input.len() {
            let region = self.innermost(None, forward)?;
            return self.loop_of(region).map(|_| (Role::LoopMerge, region));
        }
        let mut regions: Vec<_> = data_inputs(def).map(|input| self.region_of(input)).collect();
        // That is what an optimiser leaves of a conditional whose predicate it knew.
        if regions.len() == 1 {
            let region = self.innermost(None, &def.input)?;
            self.defs[position].op = "Identity".into();
            self.defs[position].attr.retain(|attr| attr.key == "T");
            return Ok((Role::Plain, region));
        }
        regions.sort_unstable();
        let family = regions.first().copied().flatten().map(|region| region.0);
        let has_each_branch = |family: &usize| {
            regions.iter().copied().eq((0..self.families[*family].branches).map(|branch| Some((*family, branch))))
        };
        let Some(family) = family.filter(has_each_branch) else {
            return Err(Error::unimplemented("a Merge has to take one tensor from each branch of one conditional"));
        };
        let parent = self.families[family].parent;
        let outside = control_inputs(def).filter(|input| self.region_of(input).is_none_or(|it| it.0 != family));
        ensure!(self.innermost(parent, outside)? == parent, "it waits for a node in another loop or conditional");
        Ok((Role::Merge(family), parent))
    }
}
