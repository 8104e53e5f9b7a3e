//! Hash tables that are filled once, as a SavedModel's init op does from a vocabulary among its assets.

mod table;
mod text_file;

use opdock_plugin_api::prelude::*;

use self::table::{Table, elements};
use self::text_file::TextFile;
use crate::declare::{cpu, op, scalars};

const KEYS: &[DType] = &[DType::I32, DType::I64, DType::STRING];
const VALUES: &[DType] = &[DType::BOOL, DType::I32, DType::I64, DType::F32, DType::F64, DType::STRING];

pub(crate) fn register(plugin: &mut Plugin) -> Result<()> {
    let attrs = [
        "container: string = ''",
        "shared_name: string = ''",
        "use_node_name_sharing: bool = false",
        "key_dtype: type",
        "value_dtype: type",
    ];
    let doc = "Gives a handle to the hash table with this name, or to the node's own if there is no name.";
    op(plugin, "HashTableV2() -> table_handle: resource", &attrs, doc).stateful().shape(scalars);
    let kernel = cpu("HashTableV2").type_constraint("key_dtype", KEYS).type_constraint("value_dtype", VALUES);
    plugin.kernel(kernel.create(Handle::new).compute(open))?;

    for (name, [key, value]) in [("LookupTableImportV2", ["Tin", "Tout"]), ("InitializeTableV2", ["Tkey", "Tval"])] {
        let signature = format!("{name}(table_handle: resource, keys: {key}, values: {value})");
        let attrs = [&*format!("{key}: type"), &*format!("{value}: type")];
        op(plugin, &signature, &attrs, "Fills a hash table.").stateful().shape(scalars);
        plugin.kernel(cpu(name).compute(import))?;
    }

    let attrs = [
        "key_index: int >= -2",
        "value_index: int >= -2",
        "vocab_size: int >= -1 = -1",
        "delimiter: string = '\t'",
        "offset: int = 0",
    ];
    let doc =
        "Fills a hash table from a file. An index is that of a column, -1 for the line's number or -2 for all of it.";
    op(plugin, "InitializeTableFromTextFileV2(table_handle: resource, filename: string)", &attrs, doc)
        .stateful()
        .shape(scalars);
    plugin.kernel(cpu("InitializeTableFromTextFileV2").create(TextFile::new).compute(
        |format: &TextFile, context: Context, handle: AnyInput, filename: AnyInput| {
            ensure!(filename.rank() == 0, "filename must be a scalar, but its shape is {:?}", filename.dims());
            let uri = filename.strings()?.next().unwrap_or_default();
            format.fill(context.resource(&handle).get()?, &context.services().files()?, uri)
        },
    ))?;

    let signature = "LookupTableFindV2(table_handle: resource, keys: Tin, default_value: Tout) -> values: Tout";
    op(plugin, signature, &["Tin: type", "Tout: type"], "Looks keys up in a hash table.")
        .stateful()
        .shape(Shape::like("keys"));
    plugin.kernel(cpu("LookupTableFindV2").compute(find))?;

    op(plugin, "LookupTableSizeV2(table_handle: resource) -> size: int64", &[], "Counts the keys in a hash table.")
        .stateful()
        .shape(scalars);
    plugin.kernel(cpu("LookupTableSizeV2").compute(|context: Context, handle: AnyInput, size: Output<i64>| {
        size.scalar(context.resource(&handle).get::<Table>()?.len() as i64)
    }))
}

struct Handle {
    name: String,
    dtypes: [DType; 2],
}

impl Handle {
    fn new(attrs: Attrs) -> Result<Handle> {
        use std::sync::atomic::{AtomicU64, Ordering};
        static UNNAMED: AtomicU64 = AtomicU64::new(0);
        let (container, name): (String, String) = (attrs.get("container")?, attrs.get("shared_name")?);
        let name = match name.as_str() {
            "" => format!("table {}", UNNAMED.fetch_add(1, Ordering::Relaxed)),
            _ => format!("table {container}/{name}"),
        };
        Ok(Handle { name, dtypes: [attrs.get("key_dtype")?, attrs.get("value_dtype")?] })
    }
}

fn open(Handle { name, dtypes }: &Handle, context: Context, output: AnyOutput) -> Result<()> {
    let handle = context.open_resource(name)?;
    context.resource(&handle).get_or_create(|| Ok(Table::new(*dtypes)))?.check_types(*dtypes)?;
    output.share(&handle, &[])
}

fn import(context: Context, handle: AnyInput, keys: AnyInput, values: AnyInput) -> Result<()> {
    let table: &Table = context.resource(&handle).get()?;
    table.check_types([keys.dtype(), values.dtype()])?;
    ensure!(keys.dims() == values.dims(), "keys has the shape {:?}, but values has {:?}", keys.dims(), values.dims());
    table.fill(elements(&keys)?.into_iter().zip(elements(&values)?).map(|(key, value)| Ok((key.into(), value.into()))))
}

fn find(context: Context, handle: AnyInput, keys: AnyInput, default: AnyInput, values: AnyOutput) -> Result<()> {
    let table: &Table = context.resource(&handle).get()?;
    table.check_types([keys.dtype(), default.dtype()])?;
    ensure!(default.rank() == 0, "default_value must be a scalar, but its shape is {:?}", default.dims());
    let (entries, fallback) = (table.entries()?, elements(&default)?[0]);
    let found = elements(&keys)?.into_iter().map(|key| entries.get(key).map_or(fallback, |value| value));
    table::write(values, default.dtype(), keys.dims(), found)
}
