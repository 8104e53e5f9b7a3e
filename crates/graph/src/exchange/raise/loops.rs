//! Makes a `While` of the nodes in a frame.
//!
//! Each variable is a `Merge` of an `Enter` and a `NextIteration`. The condition computes the `LoopCond` from those. By
//! it, a `Switch` hands each variable to the body, or else to an `Exit`.

use foldhash::{HashMap, HashSet};
use opdock_host::{Error, Result};
use opdock_plugin_api::ensure;

use super::construct::Construct;
use super::cut::{Boundary, Source};
use super::regions::{Role, attr, port};
use super::{Raiser, control_inputs, data_inputs};
use crate::flow::FlowKind;
use crate::proto::Value;

struct Frame {
    family: usize,
    /// The index of each variable, by its `Merge`.
    variables: HashMap<usize, usize>,
}

impl Raiser<'_> {
    pub(super) fn raise_loop(&mut self, family: usize, members: &[usize]) -> Result<()> {
        let with = |role: Role| members.iter().copied().filter(|def| self.roles[*def] == role).collect::<Vec<_>>();
        let (merges, switches, exits) = (with(Role::LoopMerge), with(Role::LoopSwitch), with(Role::Exit(family)));
        let [condition] = with(Role::LoopCond)[..] else {
            return Err(self.blame(members[0], Error::invalid_argument("its loop has to have exactly one LoopCond")));
        };
        let frame = Frame { family, variables: merges.iter().copied().zip(0..).collect() };
        let mut boundary = Boundary::new(self.free_name(format!("{}/While", self.defs[condition].name)));
        boundary.controls.extend(with(Role::Enter).iter().flat_map(|def| control_inputs(&self.defs[*def])).cloned());
        let (mut updates, mut changes) = (Vec::new(), Vec::new());
        for (index, merge) in merges.iter().enumerate() {
            let [enter, next] = self.ends(family, *merge).map_err(|error| self.blame(*merge, error))?;
            boundary.add_argument(self, &self.defs[enter].input[0]);
            changes.push(self.variable(&frame, &self.defs[next].input[0]).ok() != Some(index));
            updates.push(next);
        }

        let waiting = [&merges, &switches, &exits].into_iter().flatten();
        let tested = self.defs[condition].input.iter().chain(waiting.flat_map(|def| control_inputs(&self.defs[*def])));
        let test = boundary.cut(self, tested, |input| self.source_in_loop(&frame, input, false))?;
        let in_test: HashSet<_> = boundary.inside.iter().copied().collect();
        let results = updates.iter().flat_map(|next| &self.defs[*next].input);
        let body = boundary.cut(self, results, |input| self.source_in_loop(&frame, input, true))?;
        // Each function computes for itself what both need.
        let is_repeatable = |def: usize| self.library.host().op(&self.defs[def].op).is_ok_and(|op| !op.is_stateful);
        let mut shared = boundary.inside[in_test.len()..].iter().filter(|def| in_test.contains(def));
        if let Some(def) = shared.find(|def| !is_repeatable(**def)) {
            let problem = "a loop's condition and its body can share only ops that have no state and call no function";
            return Err(self.blame(*def, Error::unimplemented(problem)));
        }

        for exit in exits {
            let variable = self.result(&frame, &self.defs[exit].input[0]).map_err(|error| self.blame(exit, error))?;
            self.redirect(exit, &boundary.name, variable);
        }
        let (arguments, parts) = (boundary.argument_names(), vec![test, body]);
        let def = boundary.def(None, &self.defs[condition].device);
        self.add_construct(
            family,
            def,
            Construct { kind: FlowKind::While, arguments, changes, parts },
            &boundary.inside,
        );
        Ok(())
    }

    /// The `Enter` and the `NextIteration` of a variable.
    fn ends(&self, family: usize, merge: usize) -> Result<[usize; 2]> {
        let inputs = || data_inputs(&self.defs[merge]);
        let find = |role| {
            let mut sources = inputs().filter_map(|input| self.source(input));
            sources.find(|def| self.roles[*def] == role && self.regions[*def] == Some((family, 0)))
        };
        match (find(Role::Enter), find(Role::NextIteration), inputs().count()) {
            (Some(enter), Some(next), 2) => Ok([enter, next]),
            _ => {
                Err(Error::invalid_argument("a loop's Merge has to take one Enter and one NextIteration of that loop"))
            }
        }
    }

    /// The variable that a tensor is.
    fn variable(&self, frame: &Frame, tensor: &str) -> Result<usize> {
        let origin = self.origin(tensor);
        let merge = self.source(origin).filter(|_| port(origin) == 0 && !origin.contains(":value_index"));
        let variable = merge.and_then(|merge| frame.variables.get(&merge).copied());
        variable.ok_or_else(|| Error::invalid_argument(format!("'{tensor}' is none of the loop's variables")))
    }

    /// The variable whose last value a tensor is: the first output of its `Switch`, or an `Identity` of that.
    fn result(&self, frame: &Frame, tensor: &str) -> Result<usize> {
        let (variable, mut input) = (self.variable(frame, tensor)?, tensor);
        while let Some(def) = self.source(input).filter(|def| self.defs[*def].op == "Identity") {
            input = data_inputs(&self.defs[def]).next().map_or("", String::as_str);
        }
        let is_last = port(input) == 0 && self.source(input).is_some_and(|def| self.roles[def] == Role::LoopSwitch);
        ensure!(is_last, "it takes '{tensor}', and not what a Switch gives when the loop ends");
        Ok(variable)
    }

    fn source_in_loop(&self, frame: &Frame, input: &str, is_body: bool) -> Result<Source> {
        let Some(def) = self.source(input).filter(|_| self.region_of(input) == Some((frame.family, 0))) else {
            return Ok(Source::Outside(input.into()));
        };
        let is_control = input.starts_with('^');
        match self.roles[def] {
            Role::Enter => {
                let is_constant = attr(&self.defs[def], "is_constant") == Some(&Value::B(true));
                ensure!(is_constant || is_control, "it takes '{input}', which only the first iteration has");
                Ok(Source::Outside(self.defs[def].input[0].clone()))
            }
            Role::LoopMerge | Role::LoopSwitch | Role::LoopCond if is_control => Ok(Source::Argument(0)),
            Role::LoopMerge => self.variable(frame, input).map(Source::Argument),
            Role::LoopSwitch if is_body && port(input) == 1 => self.variable(frame, input).map(Source::Argument),
            Role::LoopSwitch | Role::LoopCond | Role::NextIteration => {
                let part = if is_body { "body" } else { "condition" };
                Err(Error::invalid_argument(format!("a loop's {part} cannot take '{input}'")))
            }
            Role::Plain | Role::Switch(_) | Role::Merge(_) | Role::Exit(_) => Ok(Source::Inside(def)),
        }
    }
}
