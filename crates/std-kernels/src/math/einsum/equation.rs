//! The equation of an `Einsum`, and what it says of given shapes.

use opdock_plugin_api::Dim;
use opdock_plugin_api::prelude::*;

/// An axis's name: its letter, or for one of an ellipsis, `ELLIPSIS` plus how many more of those come after it.
pub(super) type Label = usize;
const ELLIPSIS: Label = 256;

/// The letters of one tensor, and how many of them come before its ellipsis, if it has one.
struct Subscript {
    letters: Vec<Label>,
    ellipsis: Option<usize>,
}

pub(super) struct Equation {
    text: String,
    inputs: Vec<Subscript>,
    output: Subscript,
}

/// An equation for inputs of known ranks.
pub(super) struct Axes {
    pub(super) inputs: Vec<Vec<Label>>,
    pub(super) output: Vec<Label>,
    /// By label.
    pub(super) sizes: Vec<Dim>,
}

impl Subscript {
    fn parse(text: &str) -> Option<Subscript> {
        let letters: Vec<_> = text.replacen("...", "", 1).bytes().map(Label::from).collect();
        (!letters.contains(&b'.'.into())).then(|| Subscript { letters, ellipsis: text.find("...") })
    }

    fn labels(&self, unnamed: usize) -> Vec<Label> {
        let (before, after) = self.letters.split_at(self.ellipsis.unwrap_or(0));
        before.iter().copied().chain((ELLIPSIS..ELLIPSIS + unnamed).rev()).chain(after.iter().copied()).collect()
    }
}

impl Equation {
    pub(super) fn read(attrs: Attrs) -> Result<Equation> {
        let text: String = attrs.get("equation")?;
        let parse = || {
            let (inputs, output) = text.split_once("->").filter(|(_, output)| !output.contains("->"))?;
            let inputs: Vec<_> = inputs.split(',').map(Subscript::parse).collect::<Option<_>>()?;
            Some((inputs, Subscript::parse(output)?)).filter(|(inputs, _)| inputs.len() <= 2)
        };
        let Some((inputs, output)) = parse() else {
            return Err(Error::invalid_argument(format!(
                "'{text}' is not an equation of one or two inputs, such as '...ab,bc->...ac'"
            )));
        };
        let is_given = |letter| inputs.iter().any(|input| input.letters.contains(letter));
        ensure!(output.letters.iter().all(is_given), "the output of '{text}' has a letter that no input has");
        Ok(Equation { text, inputs, output })
    }

    /// `None` if a rank is not known.
    pub(super) fn apply(&self, shapes: &[Shape]) -> Result<Option<Axes>> {
        let text = &self.text;
        ensure!(
            shapes.len() == self.inputs.len(),
            "'{text}' takes {} inputs, but there are {}",
            self.inputs.len(),
            shapes.len()
        );
        let (mut inputs, mut sizes) = (Vec::new(), vec![None; ELLIPSIS]);
        for (subscript, shape) in self.inputs.iter().zip(shapes) {
            let misfit = || {
                Error::invalid_argument(format!(
                    "the shapes {} do not fit '{text}'",
                    shapes.iter().map(Shape::to_string).collect::<Vec<_>>().join(" and ")
                ))
            };
            let Some(dims) = shape.dims() else { return Ok(None) };
            let unnamed = dims.len().checked_sub(subscript.letters.len());
            let unnamed = unnamed.filter(|count| *count == 0 || subscript.ellipsis.is_some()).ok_or_else(misfit)?;
            sizes.resize(sizes.len().max(ELLIPSIS + unnamed), Some(1));
            let labels = subscript.labels(unnamed);
            for (&label, &dim) in labels.iter().zip(dims) {
                sizes[label] = match (sizes[label], dim) {
                    (Some(1), size) | (size, Some(1)) if label >= ELLIPSIS => size,
                    (None, size) | (size, None) => size,
                    (known, size) if known == size => size,
                    _ => return Err(misfit()),
                };
            }
            inputs.push(labels);
        }
        let unnamed = sizes.len() - ELLIPSIS;
        ensure!(
            unnamed == 0 || self.output.ellipsis.is_some(),
            "the output of '{text}' needs an ellipsis for {unnamed} axes"
        );
        Ok(Some(Axes { inputs, output: self.output.labels(unnamed), sizes }))
    }
}

impl Axes {
    pub(super) fn shape(&self) -> Shape {
        Shape::new(self.output.iter().map(|label| self.sizes[*label]))
    }
}
