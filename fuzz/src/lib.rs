//! What the fuzz targets do with their bytes. Each may refuse them, but never panics. The workspace's tests include this
//! file, and run it on the inputs in `cases/`.

use std::sync::LazyLock;

use opdock_graph::proto::GraphDef;
use opdock_graph::{Graph, ImportOptions, RunOptions, Session};
use opdock_host::{Cancellation, DType, Host, OpSchema, Result, Tensor, formats};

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
