//! Plugins from other compilers and other releases: older, newer and broken.

mod observed;

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use observed::{assert_refused, assert_sums, logging_host};
use opdock_host::{Code, Host, LogLevel, Tensor};
use opdock_plugin_api::abi::{ABI_MAJOR, ABI_MINOR};
use opdock_tests::{assert_fails, build_dir, c_plugin, cargo, compile_plugin, host_with, load, root, succeed};
use walkdir::WalkDir;

/// <https://github.com/tensorflow/tensorflow/issues/23561>
#[test]
fn the_language_and_the_standard_librarys_abi_do_not_matter() {
    let host = Host::new();
    for (op, compiler, flags) in [
        ("C11", "cc", &["-std=c11"][..]),
        ("OldStrings", "c++", &["-xc++", "-std=c++17", "-D_GLIBCXX_USE_CXX11_ABI=0"]),
        ("NewStrings", "c++", &["-xc++", "-std=c++17", "-D_GLIBCXX_USE_CXX11_ABI=1"]),
    ] {
        // `-z defs` fails the link if the plugin imports a symbol that only a host could have.
        let strict = ["-pedantic", "-fvisibility=hidden", "-Wl,-z,defs", &format!("-DOP=\"{op}\"")];
        let source = root().join("tests/plugins/c/sum.c");
        load(&host, compile_plugin(compiler, "sum", &[source], &[flags, &strict].concat())).unwrap();
        assert_sums(&host, op);
    }
}

/// Asserts that a plugin is refused after `change` to its descriptor, and that the next load works.
#[track_caller]
fn assert_descriptor_refused(change: &str, parts: &[&str]) {
    let host = Host::new();
    let plugin = c_plugin("descriptor", &[&format!("-DCHANGE={change}")]);
    assert_refused(&host, &plugin, Code::FAILED_PRECONDITION, parts);
    load(&host, c_plugin("sum", &[])).unwrap();
    assert_sums(&host, "Sum");
}

/// <https://github.com/tensorflow/addons/issues/1298>
#[test]
fn another_major_version_is_refused_with_both_versions() {
    for major in [ABI_MAJOR - 1, ABI_MAJOR + 1] {
        let (theirs, ours) = (format!("{major}.{ABI_MINOR}"), format!("{ABI_MAJOR}.{ABI_MINOR}"));
        assert_descriptor_refused(&format!("def.abi_major = {major}"), &[&theirs, &ours, "rebuild"]);
    }
}

/// <https://github.com/microsoft/onnxruntime-extensions/issues/642> and
/// <https://github.com/tensorflow/text/issues/428>
#[test]
fn a_plugin_that_needs_a_newer_host_is_refused_with_both_versions() {
    let (needed, ours) = (format!("{ABI_MAJOR}.{}", ABI_MINOR + 1), format!("{ABI_MAJOR}.{ABI_MINOR}"));
    let plugin = c_plugin("sum", &[&later_headers(), PARTIAL_INITIALISERS, "-DOPDOCK_MIN_ABI_MINOR=OPDOCK_ABI_MINOR"]);
    let host = Host::new();
    assert_refused(&host, &plugin, Code::FAILED_PRECONDITION, &[&needed, &ours, "upgrade"]);
    load(&host, c_plugin("sum", &[])).unwrap();
    assert_sums(&host, "Sum");
}

/// <https://github.com/anyrun-org/anyrun/issues/25>
#[test]
fn a_descriptor_that_is_too_small_is_refused() {
    for size in ["0", "8", "offsetof(OpdockPluginDef, destroy)"] {
        assert_descriptor_refused(&format!("def.struct_size = {size}"), &["rebuild"]);
    }
}

#[test]
fn a_descriptor_that_is_null_or_incomplete_is_refused() {
    assert_descriptor_refused("return NULL", &["descriptor"]);
    for (change, message) in [("-DCHANGE=def.init = NULL", "no init"), ("-DCHANGE=def.name = NULL", "no name")] {
        assert_refused(&Host::new(), &c_plugin("descriptor", &[change]), Code::INVALID_ARGUMENT, &[message]);
    }
}

/// <https://github.com/facebookresearch/xformers/issues/1353>
#[test]
fn an_old_plugin_runs_and_the_slots_that_it_lacks_are_never_read() {
    let host = host_with([c_plugin("short_tables", &[])]);
    assert_sums(&host, "Sum");
    let files = host.files();
    assert_eq!(files.read("short://file").unwrap(), b"old");
    assert_eq!(files.open_reader("short://file").unwrap().size().unwrap(), None);
    assert_fails(files.write("short://file", "new"), Code::UNIMPLEMENTED, &["short://file"]);
    assert_fails(files.delete_file("short://file"), Code::UNIMPLEMENTED, &["short://file"]);
}

/// Writes a file unless it is up to date, so that Cargo has nothing to do on the next run.
fn update(path: &Path, text: &str) {
    if fs::read_to_string(path).ok().as_deref() != Some(text) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
}

#[track_caller]
fn replace(text: &str, from: &str, to: &str) -> String {
    assert!(text.contains(from), "the patch no longer applies: {from}");
    text.replace(from, to)
}

/// Puts `field` at the end of each struct that has the line `marker`.
fn append_to_tables(source: &str, marker: &str, field: &str) -> String {
    let (mut patched, mut in_table) = (String::new(), false);
    for line in source.lines() {
        in_table |= line.trim() == marker;
        if line.starts_with('}') && std::mem::take(&mut in_table) {
            patched += field;
        }
        patched += &format!("{line}\n");
    }
    patched
}

/// The compiler's flag for the headers of the next minor version, in which each table has one more slot.
fn later_headers() -> String {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = build_dir().join("later-headers");
        let read = |name| fs::read_to_string(root().join("include").join(name)).unwrap();
        let version = |minor| format!("#define OPDOCK_ABI_MINOR {minor}");
        let header = replace(&read("opdock.h"), &version(ABI_MINOR), &version(ABI_MINOR + 1));
        update(
            &folder.join("opdock.h"),
            &append_to_tables(&header, "size_t struct_size;", "void (*appended)(void);\n"),
        );
        update(&folder.join("opdock_plugin.h"), &read("opdock_plugin.h"));
        folder
    });
    format!("-iquote{}", FOLDER.display())
}

/// The conveniences of a real later release would name the new fields.
const PARTIAL_INITIALISERS: &str = "-Wno-missing-field-initializers";

/// <https://github.com/tensorflow/text/issues/428>
#[test]
fn a_new_plugin_runs_and_finds_out_which_slots_the_host_lacks() {
    let (host, log) = logging_host();
    load(&host, c_plugin("probe", &[&later_headers(), PARTIAL_INITIALISERS])).unwrap();
    assert_eq!(log.at(LogLevel::INFO), ["last=1 appended=0 registrar=0"]);
    assert_sums(&host, "Sum");
}

#[test]
fn the_c_example_runs_when_built_with_longer_tables() {
    let sources =
        ["plugin.c", "hard_swish.c", "scratch.c"].map(|name| root().join("crates/example-plugins/c").join(name));
    let host = host_with([compile_plugin("cc", "later_example", &sources, &[&later_headers(), PARTIAL_INITIALISERS])]);
    assert_eq!(host.call("HardSwish", &[&Tensor::scalar(4.0f32)], &[]).unwrap()[0].scalar::<f32>().unwrap(), 4.0);
    host.files().write("scratch://file", "later").unwrap();
    assert_eq!(host.files().read("scratch://file").unwrap(), b"later");
    assert_eq!(host.files().list("scratch://").unwrap().count(), 1);
}

const RUST_PLUGIN: &str = r#"
use opdock_plugin_api::prelude::*;

fn register(plugin: &mut Plugin) -> Result<()> {
    plugin.op("Double").input("x: float").output("y: float").shape(Shape::like("x"));
    let double = |_: &(), x: Input<f32>, y: Output<f32>| y.map(x, |v| 2.0 * v);
    plugin.kernel(KernelBuilder::new("Double", Device::CPU).compute(double))
}
export_plugin!(register);
"#;

/// Builds a Rust plugin against a copy of the SDK that has another name and version, and `patch` in each source file.
fn plugin_on_patched_sdk(name: &str, patch: impl Fn(&str) -> String) -> PathBuf {
    let (sdk, folder) = (root().join("crates/plugin-api"), build_dir().join("patched-sdks").join(name));
    let read = |path: &Path| fs::read_to_string(path).unwrap();
    for copy in WalkDir::new(folder.join("sdk")).into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
        if !sdk.join(copy.path().strip_prefix(folder.join("sdk")).unwrap()).exists() {
            fs::remove_file(copy.path()).unwrap();
        }
    }
    for entry in WalkDir::new(&sdk).into_iter().map(Result::unwrap).filter(|entry| entry.file_type().is_file()) {
        let (path, copy) = (entry.path(), folder.join("sdk").join(entry.path().strip_prefix(&sdk).unwrap()));
        if path.ends_with("Cargo.toml") {
            update(&copy, &replace(&read(path), "\"opdock-plugin-api\"", &format!("\"{name}-sdk\"")));
        } else if path.ends_with("abi/offsets.rs") {
            update(&copy, "");
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            update(&copy, &patch(&read(path)));
        }
    }

    // The workspace's own dependencies, lock file and profiles let the build reuse what is already compiled.
    let workspace = read(&root().join("Cargo.toml"));
    let shared = &workspace[workspace.find("[workspace.dependencies]").unwrap()..];
    let manifest = format!(
        r#"
        package = {{ name = "{name}", edition = "2024" }}
        lib = {{ path = "plugin.rs", crate-type = ["cdylib"] }}
        dependencies.opdock-plugin-api = {{ package = "{name}-sdk", path = "sdk" }}
        [workspace]
        package = {{ version = "7.3.0", edition = "2024", rust-version = "1.95", license = "Apache-2.0", readme = "README.md" }}
        {shared}"#
    );
    update(&folder.join("Cargo.toml"), &manifest);
    update(&folder.join("plugin.rs"), RUST_PLUGIN);
    fs::copy(root().join("Cargo.lock"), folder.join("Cargo.lock")).unwrap();
    let target = build_dir().parent().unwrap().to_owned();
    succeed(cargo().current_dir(folder).args(["build", "--quiet", "--offline", "--target-dir"]).arg(&target));
    target.join(format!("debug/{DLL_PREFIX}{name}{DLL_SUFFIX}"))
}

#[test]
fn a_rust_plugin_from_a_later_sdk_with_longer_tables_runs() {
    let plugin = plugin_on_patched_sdk("grown", |source| {
        let version = |minor| format!("ABI_MINOR: u32 = {minor};");
        let source = source.replace(&version(ABI_MINOR), &version(ABI_MINOR + 1));
        let source = source.replace("  struct_size: ", "  appended: 0, struct_size: ");
        let source = source.replace("{ struct_size: ", "{ appended: 0, struct_size: ");
        append_to_tables(&source, "pub struct_size: usize,", "/// New.\npub appended: usize,\n")
    });
    let host = host_with([plugin]);
    let x = Tensor::from_slice(&[2], &[1.0f32, 2.0]).unwrap();
    assert_eq!(host.call("Double", &[&x], &[]).unwrap()[0].as_slice::<f32>().unwrap(), [2.0, 4.0]);
}

#[test]
fn a_rust_plugin_with_a_changed_field_is_refused_with_the_field_and_both_types() {
    // The field keeps its size and offset, so only the layout check can tell.
    let plugin = plugin_on_patched_sdk("changed_field", |source| {
        source
            .replace("pub priority: i32,", "pub priority: f32,")
            .replace("priority: target.priority,", "priority: 0.0,")
            .replace(".def.priority", ".def.priority.to_bits()")
    });
    assert_refused(&Host::new(), &plugin, Code::FAILED_PRECONDITION, &["KernelDef.priority", "i32", "f32", "rebuild"]);
}

#[test]
fn a_rust_plugin_with_a_changed_slot_is_refused_with_the_slot_and_both_types() {
    let plugin = plugin_on_patched_sdk("changed_slot", |source| {
        source.replace("fn(call: *mut Call) -> u32>", "fn(call: *mut Call) -> i32>")
    });
    assert_refused(&Host::new(), &plugin, Code::FAILED_PRECONDITION, &["is_cancelled", "u32", "i32", "rebuild"]);
}
