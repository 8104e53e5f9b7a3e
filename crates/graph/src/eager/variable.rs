//! Variables: tensors that ops can change.

use opdock_host::{DType, Result, Shape, Tensor};

use crate::{Context, Value};

/// A tensor that can be changed, of a fixed type and shape. Clones are the same variable, which lives as long as they
/// do.
///
/// Its methods are the standard variable ops, run in any [`Context`]. A [`Tape`](crate::Tape) watches every variable.
#[derive(Clone, Debug)]
pub struct Variable {
    handle: Value,
    dtype: DType,
    shape: Shape,
}

impl Variable {
    /// A new variable with this value. One that is made in a traced function is new in each call.
    pub fn new(context: &dyn Context, value: &Value) -> Result<Variable> {
        let (dtype, shape) = (value.dtype(), value.shape()?);
        let handle = context.op("VarHandleOp", &[], &[("dtype", dtype.into()), ("shape", shape.clone().into())])?;
        let variable = Variable { handle, dtype, shape };
        variable.assign(context, value).map(|()| variable)
    }

    /// The resource handle, which is the input for an op that uses the variable and the source for its gradient.
    pub fn handle(&self) -> &Value {
        &self.handle
    }

    /// A variable of the same type and shape with another handle, such as the parameter that a traced function gets
    /// for this one's.
    #[must_use]
    pub fn with_handle(&self, handle: &Value) -> Variable {
        Variable { handle: handle.clone(), ..self.clone() }
    }

    /// The value now. Later changes to the variable leave it alone.
    pub fn read(&self, context: &dyn Context) -> Result<Value> {
        let value = context.op("ReadVariableOp", &[&self.handle], &[("dtype", self.dtype.into())])?;
        // Shape inference cannot see into a variable from outside the trace.
        let is_vague = value.output().is_some() && value.shape()? != self.shape;
        match self.shape.known_dims().filter(|_| is_vague) {
            Some(dims) => {
                let dims = Tensor::from_vec(&[dims.len()], dims.into_iter().map(|dim| dim as i64).collect())?;
                context.op("Reshape", &[&value, &dims.into()], &[])
            }
            None => Ok(value),
        }
    }

    /// Replaces the value.
    pub fn assign(&self, context: &dyn Context, value: &Value) -> Result<()> {
        let attrs = [("dtype", self.dtype.into()), ("validate_shape", true.into())];
        context.execute("AssignVariableOp", &[&self.handle, value], &attrs).map(drop)
    }

    /// Adds to the value, atomically.
    pub fn assign_add(&self, context: &dyn Context, value: &Value) -> Result<()> {
        context.execute("AssignAddVariableOp", &[&self.handle, value], &[("dtype", self.dtype.into())]).map(drop)
    }

    /// Subtracts from the value, atomically.
    pub fn assign_sub(&self, context: &dyn Context, value: &Value) -> Result<()> {
        context.execute("AssignSubVariableOp", &[&self.handle, value], &[("dtype", self.dtype.into())]).map(drop)
    }
}
