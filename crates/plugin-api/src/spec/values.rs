//! The values in the spec language that are more than a word or a string.

use super::Tokens;
use crate::{DType, Dim, Error, Result, Shape};

impl Tokens<'_> {
    /// A number, which may end in C's `f`.
    pub fn float(&mut self) -> Result<f64> {
        self.word("float", |word| word.parse().or_else(|_| word.trim_end_matches(['f', 'F']).parse()).ok())
    }

    /// `true` or `false`, in any case.
    pub fn boolean(&mut self) -> Result<bool> {
        self.word("true or false", |word| word.to_ascii_lowercase().parse().ok())
    }

    /// An element type: `float` or `DT_FLOAT`.
    pub fn dtype(&mut self) -> Result<DType> {
        let name = self.word("a type", Some)?;
        name.strip_prefix("DT_").map_or(name.into(), str::to_ascii_lowercase).parse()
    }

    /// Calls `field` with the name of each field of a text proto's message, to read its value.
    pub fn message(&mut self, mut field: impl FnMut(&str, &mut Self) -> Result<()>) -> Result<()> {
        self.expect("{")?;
        while !self.eat("}") {
            let name = self.name()?;
            self.eat(":");
            field(name, self)?;
            self.eat(",");
        }
        Ok(())
    }

    /// `[2, ?]`, `[...]` for an unknown rank, or a text proto.
    pub fn shape(&mut self) -> Result<Shape> {
        if self.eat("[") {
            return if self.eat("...") {
                self.expect("]").map(|()| Shape::unknown())
            } else {
                self.list("]", Self::dim).map(Shape::new)
            };
        }
        let (mut dims, mut is_unknown) = (Vec::new(), false);
        self.message(|name, tokens| match name {
            "unknown_rank" => tokens.boolean().map(|flag| is_unknown = flag),
            "dim" => {
                let size = dims.push_mut(Some(0));
                tokens.message(|name, tokens| match name {
                    "size" => tokens.dim().map(|dim| *size = dim),
                    _ => Err(unknown_field(name)),
                })
            }
            _ => Err(unknown_field(name)),
        })?;
        Ok(if is_unknown { Shape::unknown() } else { Shape::new(dims) })
    }

    fn dim(&mut self) -> Result<Dim> {
        if self.eat("?") {
            return Ok(None);
        }
        self.word("a size", |word| if word == "-1" { Some(None) } else { word.parse().ok().map(Some) })
    }
}

/// The error for a field that a message does not have.
pub fn unknown_field(name: &str) -> Error {
    Error::invalid_argument(format!("the field '{name}' is not supported here"))
}
