//! `AppendRows`: a small change to a large input, which is not copied.

use opdock_plugin_api::prelude::*;

use crate::indices::check_indices;
use crate::shapes::{expect, expect_dims};
use crate::{ANY_FLOAT, cpu_kernel};

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    plugin
        .op("AppendRows")
        .doc(
            "Sets cache[slots] = rows, along the first axis.\n\n\
             A slot outside the cache is an error, and then nothing is changed. Of two rows for one slot, the later stays.",
        )
        .input("cache: mut T")
        .input("rows: T")
        .input("slots: int64")
        .attr(ANY_FLOAT)
        .shape(|context| {
            let [count] = expect_dims(context, "slots", [None], "a vector")?;
            let rows = match context.input("cache")?.dims() {
                None => Shape::unknown(),
                Some([]) => return Err(Error::invalid_argument("cache must have at least one axis, but it is a scalar")),
                Some([_, row @ ..]) => Shape::new([&[count], row].concat()),
            };
            expect(context, "rows", &rows, "a row of cache for each of the slots")?;
            Ok(vec![])
        });
    for_types!(T in [f16, bf16, f32, f64] {
        plugin.kernel(cpu_kernel::<T>("AppendRows").compute(append_rows::<T>))?
    });
    Ok(())
}

fn append_rows<T: Float>(mut cache: InputMut<T>, rows: Input<T>, slots: Input<i64>) -> Result<()> {
    check_indices("slots", &slots, cache.dims()[0], "rows of cache")?;
    let len = cache.dims()[1..].iter().product();
    for (row, &slot) in slots.iter().enumerate() {
        cache[slot as usize * len..][..len].copy_from_slice(&rows[row * len..][..len]);
    }
    Ok(())
}
