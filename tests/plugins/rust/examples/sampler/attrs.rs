//! Ops that report the attributes that they were given.

use std::fmt::Debug;

use opdock_plugin_api::prelude::*;
use opdock_plugin_api::{FromAttr, FunctionName};

use crate::cpu;

fn echo<T: FromAttr + Debug>(plugin: &mut Plugin, op: &str, kind: &str) -> Result<()> {
    plugin.op(op).output("text: string").attr(&format!("value: {kind}"));
    let kernel = cpu(op).create(|attrs| Ok(format!("{:?}", attrs.get::<T>("value")?)));
    plugin.kernel(kernel.compute(|text: &String, out: AnyOutput| out.strings(&[], [text])))
}

pub fn register(plugin: &mut Plugin) -> Result<()> {
    macro_rules! kinds {
        ($($name:literal $kind:literal $type:ty,)*) => {$(
            echo::<$type>(plugin, concat!("Echo", $name), $kind)?;
            echo::<Vec<$type>>(plugin, concat!("Echo", $name, "List"), concat!("list(", $kind, ")"))?;
        )*};
    }
    kinds! {
        "Int" "int" i64,
        "Float" "float" f64,
        "Bool" "bool" bool,
        "String" "string" String,
        "Type" "type" DType,
        "Shape" "shape" Shape,
        "Tensor" "tensor" Tensor,
        "Func" "func" FunctionName,
    }
    echo::<i32>(plugin, "EchoSmallInt", "int")?;
    echo::<String>(plugin, "EchoMisread", "int")
}
