//! Variables, which are a service of the host's.

use opdock_plugin_api::prelude::*;

use crate::declare::{cpu, one, op, scalars};
use crate::math::Number;
use crate::types::movable;
use crate::{array, index};

/// The name by which TensorFlow asks for a variable that is shared with nobody.
const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";
const DTYPE: &str = "dtype: type";

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    let attrs = [
        "container: string = ''",
        "shared_name: string = ''",
        "debug_name: string = ''",
        DTYPE,
        "shape: shape",
        "allowed_devices: list(string) = []",
    ];
    let doc = "Gives a handle to the variable with this name, or to a new one if there is no name.";
    op(plugin, "VarHandleOp() -> resource: resource", &attrs, doc).stateful().shape(scalars);
    plugin.kernel(cpu("VarHandleOp").create(resource_name).compute(
        |name: &String, context: Context, handle: AnyOutput| handle.share(&*context.open_resource(name)?, &[]),
    ))?;

    let doc = "Gives the value of a variable, which later writes do not change.";
    op(plugin, "ReadVariableOp(resource: resource) -> value: dtype", &[DTYPE], doc)
        .stateful()
        .shape(one(|_| Ok(Shape::unknown())));
    plugin.kernel(cpu("ReadVariableOp").create(|attrs| attrs.get("dtype")).compute(read))?;

    let attrs = ["batch_dims: int = 0", "validate_indices: bool = true", DTYPE, "Tindices: {int32, int64}"];
    let doc = "Takes the slices of a variable at indices, along the first axis that is not a batch's.";
    op(plugin, "ResourceGather(resource: resource, indices: Tindices) -> output: dtype", &attrs, doc)
        .stateful()
        .shape(one(|_| Ok(Shape::unknown())));
    let kernel = cpu("ResourceGather").type_constraint("dtype", &movable());
    plugin.kernel(kernel.create(|attrs| Ok((attrs.get("dtype")?, attrs.get("batch_dims")?))).compute(gather))?;

    let attrs = ["out_type: {int32, int64} = DT_INT32"];
    op(plugin, "VariableShape(input: resource) -> output: out_type", &attrs, "Gives the shape of a variable.")
        .stateful()
        .not_differentiable()
        .shape(one(|_| Ok(Shape::new([None]))));
    plugin.kernel(cpu("VariableShape").create(|attrs| attrs.get("out_type")).compute(
        |dtype: &DType, context: Context, handle: AnyInput, output: AnyOutput| {
            let value = context.resource(&handle).read().map_err(as_not_found)?;
            index::write(output, *dtype, &[value.rank()], value.dims().iter().copied())
        },
    ))?;

    op(
        plugin,
        "VarIsInitializedOp(resource: resource) -> is_initialized: bool",
        &[],
        "Tells whether a variable has a value.",
    )
    .stateful()
    .not_differentiable()
    .shape(scalars);
    plugin.kernel(cpu("VarIsInitializedOp").compute(|context: Context, handle: AnyInput, output: Output<bool>| {
        output.scalar(context.resource(&handle).read().is_ok())
    }))?;

    let attrs = [DTYPE, "validate_shape: bool = false"];
    op(plugin, "AssignVariableOp(resource: resource, value: dtype)", &attrs, "Sets a variable.")
        .stateful()
        .shape(scalars);
    plugin.kernel(cpu("AssignVariableOp").create(|attrs| attrs.get("validate_shape")).compute(assign))?;

    for (name, doc, subtracts) in [
        ("AssignAddVariableOp", "Adds to a variable.", false),
        ("AssignSubVariableOp", "Subtracts from a variable.", true),
    ] {
        op(plugin, &format!("{name}(resource: resource, value: dtype)"), &[DTYPE], doc).stateful().shape(scalars);
        let kernel = cpu(name).type_constraint("dtype", dtypes!(numbers));
        plugin.kernel(kernel.compute(move |context: Context, handle: AnyInput, value: AnyInput| {
            by_type!(value.dtype(), T in numbers => update::<T>(context, &handle, &value, subtracts))
        }))?;
    }

    let doc = "Only checks that a variable has a value, because reading one never copies it.";
    op(plugin, "DisableCopyOnRead(resource: resource)", &[], doc).stateful().shape(scalars);
    plugin.kernel(
        cpu("DisableCopyOnRead")
            .compute(|context: Context, handle: AnyInput| context.resource(&handle).read().map(drop)),
    )?;

    let attrs = ["ignore_lookup_error: bool = true"];
    op(plugin, "DestroyResourceOp(resource: resource)", &attrs, "Empties a resource.").stateful().shape(scalars);
    plugin.kernel(cpu("DestroyResourceOp").create(|attrs| attrs.get("ignore_lookup_error")).compute(destroy))
}

pub(crate) fn resource_name(attrs: Attrs) -> Result<String> {
    let (container, name): (String, String) = (attrs.get("container")?, attrs.get("shared_name")?);
    Ok(match (container.as_str(), name.as_str()) {
        (_, "" | ANONYMOUS) => String::new(),
        // TensorFlow's default container has this name.
        ("", _) => format!("localhost/{name}"),
        _ => format!("{container}/{name}"),
    })
}

fn value_of(context: Context, handle: &TensorView, dtype: DType) -> Result<Tensor> {
    let value = context.resource(handle).read()?;
    ensure!(value.dtype() == dtype, "the variable is {}, but dtype is {dtype}", value.dtype());
    Ok(value)
}

/// TensorFlow has one code for reading all of a variable without a value, and another for any other use of it.
fn as_not_found(error: Error) -> Error {
    if error.code() == Code::FAILED_PRECONDITION { Error::not_found(error.message()) } else { error }
}

fn read(dtype: &DType, context: Context, handle: AnyInput, output: AnyOutput) -> Result<()> {
    let value = value_of(context, &handle, *dtype)?;
    output.share(&value, value.dims())
}

fn gather(
    &(dtype, batch_dims): &(DType, i64),
    context: Context,
    handle: AnyInput,
    indices: AnyInput,
    output: AnyOutput,
) -> Result<()> {
    ensure!(batch_dims >= 0, "batch_dims must not be negative, but it is {batch_dims}");
    let value = value_of(context, &handle, dtype).map_err(as_not_found)?;
    array::gather(&value, &indices, batch_dims, batch_dims, output)
}

fn check_shape(variable: &[usize], value: &[usize]) -> Result<()> {
    ensure!(variable == value, "the variable has the shape {variable:?}, but the value has {value:?}");
    Ok(())
}

fn assign(validate_shape: &bool, context: Context, handle: AnyInput, value: AnyInput) -> Result<()> {
    let variable = context.resource(&handle);
    if let Some(Ok(old)) = validate_shape.then(|| variable.read()) {
        check_shape(old.dims(), value.dims())?;
    }
    variable.assign(&value)
}

fn update<T: Number>(context: Context, handle: &TensorView, value: &TensorView, subtracts: bool) -> Result<()> {
    let changes = value.as_slice::<T>()?;
    let outcome = context.update_variables::<T, 1>([handle], |[(dims, elements)]| {
        check_shape(dims, value.dims())?;
        let pairs = elements.iter_mut().zip(changes);
        pairs.for_each(|(element, change)| {
            *element = if subtracts { element.sub(*change) } else { element.add(*change) }
        });
        Ok(())
    });
    outcome.map_err(as_not_found)
}

fn destroy(ignores_missing: &bool, context: Context, handle: AnyInput) -> Result<()> {
    match context.resource(&handle).clear() {
        Err(error) if *ignores_missing && error.code() == Code::NOT_FOUND => Ok(()),
        outcome => outcome,
    }
}
