//! Cuts the nodes that some tensors need out of their region.

use foldhash::{HashMap, HashSet};
use opdock_host::Result;

use super::construct::Part;
use super::{Raiser, control_on};
use crate::proto::NodeDef;

/// What an input, of data or of control, is to the part that takes it.
pub(super) enum Source {
    /// A def that belongs to the part.
    Inside(usize),
    /// The argument of this index.
    Argument(usize),
    /// This tensor of a region further out.
    Outside(String),
}

/// What the parts of one construct take from outside.
pub(super) struct Boundary {
    /// The name of the construct's def.
    pub(super) name: String,
    /// The name that each argument has inside, and the tensor that it gets.
    arguments: Vec<(String, String)>,
    captured: HashMap<String, usize>,
    pub(super) controls: Vec<String>,
    /// The defs that have gone into a part.
    pub(super) inside: Vec<usize>,
}

impl Boundary {
    pub(super) fn new(name: String) -> Boundary {
        let (arguments, captured, controls, inside) = Default::default();
        Boundary { name, arguments, captured, controls, inside }
    }

    pub(super) fn add_argument(&mut self, raiser: &Raiser, tensor: &str) -> usize {
        let name = raiser.free_name(format!("{}/input.{}", self.name, self.arguments.len()));
        self.arguments.push((name, tensor.into()));
        self.arguments.len() - 1
    }

    pub(super) fn argument_names(&self) -> Vec<String> {
        self.arguments.iter().map(|argument| argument.0.clone()).collect()
    }

    /// The construct's def, which has no op and no attrs. A conditional takes its selector first.
    pub(super) fn def(&self, selector: Option<String>, device: &str) -> NodeDef {
        let arguments = self.arguments.iter().map(|argument| argument.1.clone());
        let input = selector.into_iter().chain(arguments).chain(self.controls.iter().cloned()).collect();
        NodeDef { name: self.name.clone(), input, device: device.into(), ..NodeDef::default() }
    }

    /// The part that gives `results`, among which are control inputs for the nodes that it has to run.
    pub(super) fn cut<'a>(
        &mut self,
        raiser: &Raiser,
        results: impl Iterator<Item = &'a String>,
        mut find: impl FnMut(&str) -> Result<Source>,
    ) -> Result<Part> {
        let (mut found, mut seen) = (Vec::new(), HashSet::default());
        let mut translate = |input: &String, found: &mut Vec<usize>| {
            let is_control = input.starts_with('^');
            let argument = match find(input)? {
                Source::Inside(def) => {
                    found.extend(seen.insert(def).then_some(def));
                    return Ok(Some(input.clone()));
                }
                Source::Argument(_) if is_control => return Ok(None),
                Source::Outside(tensor) if is_control => {
                    self.controls.push(control_on(&tensor));
                    return Ok(None);
                }
                Source::Argument(index) => index,
                Source::Outside(tensor) => self.capture(raiser, tensor),
            };
            Ok(Some(self.arguments[argument].0.clone()))
        };
        let results = results.filter_map(|result| translate(result, &mut found).transpose()).collect::<Result<_>>()?;
        let mut defs = Vec::new();
        while let Some(position) = found.get(defs.len()).copied() {
            let def = &raiser.defs[position];
            let input = def.input.iter().filter_map(|input| translate(input, &mut found).transpose());
            let input = input.collect::<Result<_>>().map_err(|error| raiser.blame(position, error))?;
            defs.push((position, NodeDef { input, ..def.clone() }));
        }
        self.inside.extend(found);
        defs.sort_unstable_by_key(|def| def.0);
        Ok(Part { defs: defs.into_iter().map(|def| def.1).collect(), results })
    }

    fn capture(&mut self, raiser: &Raiser, tensor: String) -> usize {
        self.captured.get(&tensor).copied().unwrap_or_else(|| {
            let index = self.add_argument(raiser, &tensor);
            self.captured.insert(tensor, index);
            index
        })
    }
}
