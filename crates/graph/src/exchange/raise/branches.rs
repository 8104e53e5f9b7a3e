//! Makes `If` and `Case` nodes of the branches that have one predicate.
//!
//! One of those conditionals may need the result of another, so they stay apart: two `Merge`s belong to the same one
//! only if nodes in the branches connect them.

use std::collections::BTreeMap;

use foldhash::HashMap;
use opdock_host::Result;

use super::construct::Construct;
use super::cut::{Boundary, Source};
use super::regions::Role;
use super::{Raiser, control_inputs, control_on};
use crate::flow::FlowKind;

impl Raiser<'_> {
    pub(super) fn raise_branches(&mut self, family: usize, members: &[usize]) -> Result<()> {
        let switches: Vec<_> = members.iter().copied().filter(|def| self.roles[*def] == Role::Switch(family)).collect();
        let groups = self.group_merges(family, members);
        // Nothing can use a conditional without a `Merge`, but its nodes need one to stand for them.
        for merges in if groups.is_empty() { vec![Vec::new()] } else { groups } {
            self.raise_conditional(family, &merges, switches[0])?;
        }
        for switch in switches {
            let def = &mut self.defs[switch];
            (def.op, def.attr) = ("NoOp".into(), Vec::new());
            def.input = def.input.iter().map(|input| control_on(input)).collect();
        }
        Ok(())
    }

    fn group_merges(&self, family: usize, members: &[usize]) -> Vec<Vec<usize>> {
        let is_inside = |def: &usize| self.regions[*def].is_some_and(|region| region.0 == family);
        let is_merge = |def: &usize| self.roles[*def] == Role::Merge(family);
        let mut sets = DisjointSets::default();
        for def in members.iter().filter(|def| is_inside(def) || is_merge(def)) {
            let sources = self.defs[*def].input.iter().filter_map(|input| self.source(input));
            sources.filter(|it| is_inside(it) && !self.is_copied(family, *it)).for_each(|it| sets.unite(*def, it));
        }
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        members
            .iter()
            .filter(|def| is_merge(def))
            .for_each(|def| groups.entry(sets.find(*def)).or_default().push(*def));
        groups.into_values().collect()
    }

    /// Whether each conditional gets a copy of a def that they share. An optimiser may have made one node of all their
    /// pivots, which are the `Identity` of a `Switch`, and of the equal constants that wait for those.
    fn is_copied(&self, family: usize, def: usize) -> bool {
        let is_pivot = |def: usize| match &self.defs[def].input[..] {
            [input] if self.defs[def].op == "Identity" => {
                self.source(input).is_some_and(|source| self.roles[source] == Role::Switch(family))
            }
            _ => false,
        };
        let waits_for_pivot = matches!(&self.defs[def].input[..], [input] if self.source(input).is_some_and(is_pivot));
        is_pivot(def) || (self.defs[def].op == "Const" && waits_for_pivot)
    }

    /// `any_switch` is one of the family's.
    fn raise_conditional(&mut self, family: usize, merges: &[usize], any_switch: usize) -> Result<()> {
        let (kind, count) = (self.families[family].kind, self.families[family].branches);
        let anchor = &self.defs[merges.first().copied().unwrap_or(any_switch)];
        let op = if kind == FlowKind::If { "If" } else { "Case" };
        let mut boundary = Boundary::new(self.free_name(format!("{}/{op}", anchor.name)));
        let mut results = vec![Vec::new(); count];
        for input in merges.iter().flat_map(|merge| &self.defs[*merge].input) {
            match self.region_of(input).filter(|region| region.0 == family) {
                Some((_, branch)) => results[branch].push(input),
                None => boundary.controls.push(input.clone()),
            }
        }

        let (mut parts, mut switches) = (Vec::new(), Vec::new());
        for results in results {
            parts.push(boundary.cut(self, results.into_iter(), |input| {
                let is_inside = self.region_of(input).is_some_and(|region| region.0 == family);
                Ok(match self.source(input).filter(|_| is_inside) {
                    Some(def) if self.roles[def] == Role::Switch(family) => {
                        switches.push(def);
                        Source::Outside(self.defs[def].input[0].clone())
                    }
                    Some(def) => Source::Inside(def),
                    None => Source::Outside(input.into()),
                })
            })?);
        }
        // A `Switch` has its output for false first.
        if kind == FlowKind::If {
            parts.reverse();
        }
        switches.sort_unstable();
        switches.dedup();
        let selector = self.defs[switches.first().copied().unwrap_or(any_switch)].input[1].clone();
        for switch in switches.iter().map(|switch| &self.defs[*switch]) {
            boundary.controls.extend(control_inputs(switch).cloned());
            boundary.controls.extend((switch.input[1] != selector).then(|| control_on(&switch.input[1])));
        }

        let def = boundary.def(Some(selector), &anchor.device);
        merges.iter().enumerate().for_each(|(output, merge)| self.redirect(*merge, &boundary.name, output));
        let construct = Construct { kind, arguments: boundary.argument_names(), changes: Vec::new(), parts };
        self.add_construct(family, def, construct, &[boundary.inside, switches].concat());
        Ok(())
    }
}

/// Each number leads to another of its set, but for the least.
#[derive(Default)]
struct DisjointSets(HashMap<usize, usize>);

impl DisjointSets {
    fn find(&mut self, mut item: usize) -> usize {
        while let Some(parent) = self.0.get(&item).copied() {
            let above = self.0.get(&parent).copied().unwrap_or(parent);
            self.0.insert(item, above);
            item = above;
        }
        item
    }

    fn unite(&mut self, first: usize, second: usize) {
        let (first, second) = (self.find(first), self.find(second));
        if first != second {
            self.0.insert(first.max(second), first.min(second));
        }
    }
}
