//! What the fuzz targets do with their bytes. Each may refuse them, but never panics. The workspace's tests include this
//! file, and run it on the inputs in `cases/`.

use std::sync::LazyLock;

use opdock_graph::proto::GraphDef;
use opdock_graph::{Graph, ImportOptions, MetaGraph, RunOptions, SavedModel, Session};
use opdock_host::{Cancellation, Code, DType, Host, OpSchema, Result, Tensor, formats};

static HOST: LazyLock<Host> = LazyLock::new(|| {
    let host = Host::builder().threads(2).build();
    host.link("opdock_std", opdock_std_kernels::register).unwrap();
    host
});

/// Imports a graph, and compiles a plan for all of it. What was imported has to survive an export.
pub fn graph_def(bytes: &[u8]) -> Result<()> {
    let graph = Graph::new(&HOST);
    let nodes = graph.import(&GraphDef::from_bytes(bytes.to_vec())?, &ImportOptions::new().constant_limit(1 << 20))?;
    let exported = graph.to_def().unwrap().to_bytes().unwrap();
    let again = Graph::from_def(&HOST, &GraphDef::from_bytes(exported.clone()).unwrap()).unwrap();
    assert!(again.to_def().unwrap().to_bytes().unwrap() == exported, "a second export differs");

    let placeholders = graph.nodes().into_iter().filter(|node| node.op() == "Placeholder");
    let feeds = placeholders.map(|node| (node.output(0), Tensor::scalar(0.0_f32)));
    // No kernel may run: the graph could write files, or ask for any amount of memory.
    let cancellation = Cancellation::default();
    cancellation.cancel();
    _ = Session::new(&graph).run_with(feeds, &[], &nodes, &RunOptions::new().cancellation(cancellation));
    Ok(())
}

/// Loads a `saved_model.pb`, up to the first kernel that would run.
pub fn saved_model(bytes: &[u8]) -> Result<()> {
    HOST.files().create_dirs("mem://model").unwrap();
    HOST.files().write("mem://model/saved_model.pb", bytes).unwrap();
    let meta_graph = MetaGraph::read(HOST.files(), "mem://model", None)?;
    meta_graph.graph_def_for(meta_graph.signatures().map(|signature| signature.1))?;
    let (graph, cancellation) = (Graph::new(&HOST), Cancellation::default());
    cancellation.cancel();
    let outcome =
        SavedModel::load_into(Session::new(&graph), &meta_graph, &RunOptions::new().cancellation(cancellation));
    assert!(outcome.is_ok() || graph.is_empty(), "a failure left nodes behind");
    outcome.map(drop).or_else(|error| if error.code() == Code::CANCELLED { Ok(()) } else { Err(error) })
}

/// Restores the floats `a` and the strings `b`, whole and in part. The first two bytes give the length of the index, and
/// the rest is the shard. Since a fuzzer gets no checksum right, the index is also tried as one block of a sound table.
pub fn checkpoint(bytes: &[u8]) -> Result<()> {
    let (length, rest) = bytes.split_first_chunk().unwrap_or((&[0; 2], &[]));
    let (index, shard) = rest.split_at(rest.len().min(u16::from_le_bytes(*length).into()));
    HOST.files().write("mem://fuzz.data-00000-of-00001", shard).unwrap();
    let restore = |(name, dtype, slice): (&str, DType, &str)| {
        let [prefix, name, slice] = ["mem://fuzz", name, slice].map(|text| Tensor::from_strings(&[1], [text]).unwrap());
        let restored = HOST.call("RestoreV2", &[&prefix, &name, &slice], &[("dtypes", vec![dtype].into())])?;
        assert!(restored[0].len() <= shard.len(), "a tensor is larger than its file");
        Ok(())
    };
    let [as_it_is, as_a_block] = [index, &table_around(index)].map(|index| {
        HOST.files().write("mem://fuzz.index", index).unwrap();
        let (a, b) = (DType::F32, DType::STRING);
        [("a", a, ""), ("a", a, "4 3 1,2:1,2"), ("b", b, ""), ("b", b, "3 1,2")].map(restore).into_iter().collect()
    });
    Result::or(as_it_is, as_a_block)
}

fn table_around(block: &[u8]) -> Vec<u8> {
    let sealed = |block: &[u8]| {
        let checked = [block, &[0]].concat();
        let checksum = crc32c::crc32c(&checked).rotate_right(15).wrapping_add(0xa282_ead8);
        [&checked[..], &checksum.to_le_bytes()].concat()
    };
    let varint = |number: usize| [number as u8 | 0x80, (number >> 7) as u8 | 0x80, (number >> 14) as u8];
    let index = [&[0, 0, 4, 0][..], &varint(block.len()), &[0; 4]].concat();
    let mut footer = [&[0, 0][..], &varint(block.len() + 5), &varint(index.len())].concat();
    footer.resize(40, 0);
    [sealed(block), sealed(&index), footer, 0xdb47_7524_8b80_fb57_u64.to_le_bytes().into()].concat()
}

/// Parses an op whose lines are `<input`, `>output`, `=value` or an attr. What was parsed has to print as itself.
pub fn schema(bytes: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(bytes);
    let marked = |mark: char| text.lines().filter_map(|line| line.strip_prefix(mark)).collect::<Vec<_>>();
    let attrs: Vec<_> = text.lines().filter(|line| !line.starts_with(['<', '>', '='])).collect();
    let schema = OpSchema::parse("Op", &marked('<'), &marked('>'), &attrs)?;

    fn print(specs: &[impl ToString]) -> Vec<String> {
        specs.iter().map(ToString::to_string).collect()
    }
    let printed = [print(&schema.inputs), print(&schema.outputs), print(&schema.attrs)];
    let [inputs, outputs, attrs] = printed.each_ref().map(|specs| specs.iter().map(String::as_str).collect::<Vec<_>>());
    assert_eq!(OpSchema::parse("Op", &inputs, &outputs, &attrs).as_ref(), Ok(&schema));

    let parse = |(attr, value): (&String, &str)| schema.parse_attr(attr, value).ok();
    let names = schema.attrs.iter().map(|attr| &attr.name);
    let given: Vec<_> = names.zip(marked('=')).filter_map(|pair| Some((pair.0.as_str(), parse(pair)?))).collect();
    (0..4).for_each(|count| _ = schema.resolve_attrs(&vec![DType::F32; count], &given));
    Ok(())
}

/// Reads the bytes in each format, and fails if they are in none. What was read has to survive being written.
pub fn tensor_files(bytes: &[u8]) -> Result<()> {
    let files = HOST.files();
    let read = |uri: &str| match formats::is_archive(uri)? {
        true => formats::read_all(files, uri),
        false => formats::read(files, uri).map(|tensor| vec![(String::new(), tensor)]),
    };
    let [npy, npz, safetensors] = ["npy", "npz", "safetensors"].map(|format| {
        let uri = format!("mem://fuzz.{format}");
        files.write(&uri, bytes).unwrap();
        for (_, tensor) in read(&uri)? {
            let copy = if format == "npy" { "mem://copy.npy".into() } else { format!("mem://copy.{format}#x") };
            if formats::write(files, &copy, &tensor).is_ok() {
                assert_eq!(formats::read(files, &copy), Ok(tensor));
            }
        }
        Ok(())
    });
    npy.or(npz).or(safetensors)
}
