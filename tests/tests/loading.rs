//! Loading real libraries: each way that it fails, folders, and loading twice.

mod observed;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use observed::{assert_refused, assert_sums, logging_host};
use opdock_host::{Code, Host, LogLevel};
use opdock_tests::{assert_fails, c_plugin, host_with, load, succeed};
use tempfile::TempDir;

fn healthy() -> PathBuf {
    c_plugin("sum", &[])
}

/// `claims.c` under a name, with more definitions.
fn claims(name: &str, flags: &[&str]) -> PathBuf {
    c_plugin("claims", &[&[format!("-DNAME=\"{name}\"").as_str()], flags].concat())
}

/// A folder from which libraries can run, which the system's temporary one may forbid.
fn folder() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn copy_into(folder: &TempDir, library: &Path, name: &str) -> PathBuf {
    let copy = folder.path().join(name);
    fs::copy(library, &copy).unwrap();
    copy
}

#[allow(unsafe_code)]
fn load_path(host: &Host, path: &Path) -> opdock_host::Result<()> {
    // SAFETY: the tests load only libraries built from this repository.
    unsafe { host.load_path(path) }
}

/// Asserts that a new host refuses `plugin`, and that the next load works.
#[track_caller]
fn assert_unloadable(plugin: &Path, code: Code, parts: &[&str]) {
    let host = Host::new();
    assert_refused(&host, plugin, code, parts);
    load(&host, healthy()).unwrap();
    assert_sums(&host, "Sum");
}

/// The same for a copy of a healthy library that `damage` has changed.
#[track_caller]
fn assert_damage_is_found(damage: impl FnOnce(&mut Vec<u8>), code: Code, parts: &[&str]) {
    let (folder, mut bytes) = (folder(), fs::read(healthy()).unwrap());
    damage(&mut bytes);
    let path = folder.path().join("libdamaged.so");
    fs::write(&path, bytes).unwrap();
    assert_unloadable(&path, code, parts);
}

#[test]
fn a_missing_file_is_named_by_its_absolute_path() {
    let absolute = std::env::current_dir().unwrap().join("libabsent.so");
    assert_unloadable(&absolute, Code::NOT_FOUND, &["no such file", "check the path"]);
    assert_fails(load(&Host::new(), "libabsent.so"), Code::NOT_FOUND, &[absolute.to_str().unwrap()]);
}

#[test]
fn a_bare_name_is_never_looked_up_among_the_systems_libraries() {
    assert_fails(load(&Host::new(), "libc.so.6"), Code::NOT_FOUND, &["libc.so.6"]);
}

#[test]
fn a_file_that_is_no_library_is_refused() {
    for contents in ["", "Some notes.\n", &"A longer text than any header of a library.\n".repeat(20)] {
        assert_damage_is_found(
            |bytes| *bytes = contents.into(),
            Code::INVALID_ARGUMENT,
            &["not a shared library", ".so file"],
        );
    }
}

/// The system's loader maps such a file without looking at its length, and then dies of SIGBUS.
#[test]
fn a_truncated_library_is_refused() {
    for length in [20, 100, 1000, 5000, 9000] {
        assert_damage_is_found(|bytes| bytes.truncate(length), Code::DATA_LOSS, &["truncated", "again"]);
    }
}

#[test]
fn a_library_for_another_architecture_is_refused() {
    const MACHINE_FIELD: std::ops::Range<usize> = 18..20;
    const S390: u16 = 22;
    let retarget = |bytes: &mut Vec<u8>| bytes[MACHINE_FIELD].copy_from_slice(&S390.to_ne_bytes());
    assert_damage_is_found(retarget, Code::FAILED_PRECONDITION, &["another architecture (s390", "rebuild"]);
}

#[test]
fn a_library_without_the_entry_point_is_refused() {
    assert_unloadable(
        &c_plugin("no_entry", &[]),
        Code::INVALID_ARGUMENT,
        &["opdock_plugin_v1", "OPDOCK_EXPORT_PLUGIN"],
    );
}

#[test]
fn a_missing_dependency_is_named() {
    let dependency = c_plugin("no_entry", &["-Wl,-soname,libuninstalled.so.3"]);
    let plugin = c_plugin("sum", &["-Wl,--no-as-needed", dependency.to_str().unwrap()]);
    assert_unloadable(&plugin, Code::FAILED_PRECONDITION, &["libuninstalled.so.3", "LD_LIBRARY_PATH"]);
}

#[test]
fn a_missing_symbol_is_named_before_anything_calls_it() {
    assert_unloadable(&c_plugin("unresolved", &[]), Code::FAILED_PRECONDITION, &["vanished_function", "link it"]);
}

#[test]
fn an_init_that_fails_leaves_nothing_of_what_it_registered() {
    let host = host_with([healthy()]);
    assert_refused(&host, &claims("Alpha", &["-DFAIL"]), Code::UNAVAILABLE, &["the licence server is down"]);
    assert_fails(host.op("OwnAlpha"), Code::NOT_FOUND, &[]);
    assert_fails(host.files().read("ownalpha://file"), Code::UNIMPLEMENTED, &[]);
}

#[test]
fn a_kernel_for_a_name_that_no_op_can_have_is_refused() {
    let plugin = claims("Alpha", &["-DKERNEL=\"rms_norm\""]);
    assert_unloadable(&plugin, Code::INVALID_ARGUMENT, &["'rms_norm'", "CamelCase"]);
}

#[test]
fn a_refused_definition_fails_the_load_even_if_init_carries_on() {
    let plugin = claims("Alpha", &["-DOP=\"not a name\"", "-DCARRY_ON"]);
    assert_unloadable(&plugin, Code::INVALID_ARGUMENT, &["not a name"]);
}

#[test]
fn a_clash_of_ops_names_both_plugins() {
    let first = healthy();
    let host = host_with([first.clone()]);
    let parts = ["Sum", "adder", "Beta", first.to_str().unwrap(), "load only one"];
    assert_refused(&host, &claims("Beta", &["-DOP=\"Sum\""]), Code::ALREADY_EXISTS, &parts);
    assert_sums(&host, "Sum");
}

#[test]
fn a_tie_of_kernels_names_both_plugins_in_either_order() {
    let (owner, guest) = (healthy(), claims("Beta", &["-DKERNEL=\"Sum\""]));
    for (first, second) in [(&owner, &guest), (&guest, &owner)] {
        let parts = ["Sum", "adder", "Beta", "priority", first.to_str().unwrap()];
        assert_refused(&host_with([first.clone()]), second, Code::ALREADY_EXISTS, &parts);
    }
}

/// <https://github.com/tensorflow/tensorflow/issues/55932>
#[test]
fn a_clash_of_schemes_names_both_plugins_and_keeps_the_first() {
    let (first, second) = (claims("Alpha", &["-DSCHEME=\"x\""]), claims("Beta", &["-DSCHEME=\"X\""]));
    let host = host_with([first.clone()]);
    assert_refused(&host, &second, Code::ALREADY_EXISTS, &["Alpha", "Beta", first.to_str().unwrap()]);
    assert_fails(host.files().read("ownbeta://file"), Code::UNIMPLEMENTED, &[]);
    assert_eq!(host.files().read("x://file").unwrap(), b"Alpha");
}

/// <https://github.com/tensorflow/tensorflow/pull/126360>
#[test]
fn a_bad_library_in_a_folder_is_a_warning_that_later_errors_recall() {
    let folder = folder();
    let bad = copy_into(&folder, &c_plugin("unresolved", &[]), "libbad.so");
    copy_into(&folder, &healthy(), "libgood.so");
    fs::write(folder.path().join("README.md"), "Not a library, and not worth a warning.").unwrap();
    let (host, log) = logging_host();
    load_path(&host, folder.path()).unwrap();
    assert_sums(&host, "Sum");

    let bad_name = bad.to_str().unwrap();
    let warnings = log.at(LogLevel::WARNING);
    assert!(matches!(&warnings[..], [one] if one.contains(bad_name) && one.contains("vanished_function")));
    assert_eq!(host.failures().len(), 1);
    assert_fails(host.op("Unresolved"), Code::NOT_FOUND, &[bad_name]);
    assert_fails(host.call("Unresolved", &[], &[]), Code::NOT_FOUND, &[bad_name]);
    assert_fails(host.files().stat("unresolved://file"), Code::UNIMPLEMENTED, &[bad_name]);
    assert_fails(load_path(&host, &bad), Code::FAILED_PRECONDITION, &[bad_name, "vanished_function"]);
}

/// <https://github.com/microsoft/tensorflow-directml-plugin/issues/324>
#[test]
fn the_same_file_loads_once_by_any_name_and_a_copy_clashes() {
    let folder = folder();
    let original = copy_into(&folder, &healthy(), "liboriginal.so");
    let (soft, hard) = (folder.path().join("libsoft.so"), folder.path().join("libhard.so"));
    symlink(&original, &soft).unwrap();
    let (host, log) = logging_host();
    load(&host, &original).unwrap();
    // A new link moves the file's change time, but is no rebuild.
    fs::hard_link(&original, &hard).unwrap();
    for path in [&original, &soft, &hard] {
        load(&host, path).unwrap();
    }
    load_path(&host, folder.path()).unwrap();
    assert_eq!(log.at(LogLevel::INFO), ["init"]);
    assert!(host.failures().is_empty());

    let copy = copy_into(&folder, &original, "libcopy.so");
    assert_refused(&host, &copy, Code::ALREADY_EXISTS, &[original.to_str().unwrap()]);
    assert_sums(&host, "Sum");
}

#[test]
fn a_rebuilt_file_is_refused_by_the_host_that_has_the_old_one_and_runs_in_another() {
    let folder = folder();
    let path = copy_into(&folder, &healthy(), "libplugin.so");
    let host = host_with([path.clone()]);
    fs::rename(copy_into(&folder, &c_plugin("sum", &["-DOP=\"Newer\""]), "next"), &path).unwrap();
    assert_refused(&host, &path, Code::FAILED_PRECONDITION, &["restart"]);
    assert_sums(&host_with([path]), "Newer");
    assert_sums(&host, "Sum");
}

/// A rejected library stays mapped, and the system's loader would answer the same path with it again.
#[test]
fn a_file_that_was_repaired_after_a_rejection_loads() {
    let (folder, host) = (folder(), Host::new());
    let path = copy_into(&folder, &c_plugin("descriptor", &["-DCHANGE=def.abi_major = 0"]), "libplugin.so");
    assert_refused(&host, &path, Code::FAILED_PRECONDITION, &["rebuild"]);
    fs::rename(copy_into(&folder, &healthy(), "next"), &path).unwrap();
    load(&host, &path).unwrap();
    assert_sums(&host, "Sum");
}

#[test]
fn a_file_that_never_opened_loads_once_it_is_repaired() {
    let (folder, (host, _)) = (folder(), logging_host());
    let path = copy_into(&folder, &c_plugin("unresolved", &[]), "libplugin.so");
    load_path(&host, folder.path()).unwrap();
    assert_eq!(host.failures().len(), 1);
    fs::rename(copy_into(&folder, &healthy(), "next"), &path).unwrap();
    load_path(&host, folder.path()).unwrap();
    assert!(host.failures().is_empty());
    assert_sums(&host, "Sum");
}

#[test]
fn each_host_has_its_own_instance_and_destroys_it_once() {
    let count = |host: &Host| host.call("Count", &[], &[]).unwrap()[0].scalar::<i64>().unwrap();
    let [(first, first_log), (second, second_log)] = [logging_host(), logging_host()];
    load(&first, c_plugin("counter", &[])).unwrap();
    load(&second, c_plugin("counter", &[])).unwrap();
    assert_eq!([count(&first), count(&first), count(&second)], [1, 2, 1]);
    drop(first);
    assert_eq!(first_log.at(LogLevel::INFO), ["destroyed at 2"]);
    assert_eq!(count(&second), 2);
    assert!(second_log.at(LogLevel::INFO).is_empty());
}

/// <https://github.com/tensorflow/io/issues/2039>
#[test]
fn a_plugins_thread_and_static_destructor_do_not_spoil_the_exit() {
    const CHILD: &str = "OPDOCK_TEST_BACKGROUND_PLUGIN";
    if let Some(plugin) = std::env::var_os(CHILD) {
        let (dropped, leaked) = (host_with([plugin.clone().into()]), Box::leak(Box::new(host_with([plugin.into()]))));
        assert_eq!(dropped.files().read("background://file").unwrap(), b"busy");
        assert_eq!(leaked.files().read("background://file").unwrap(), b"busy");
        return;
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", "a_plugins_thread_and_static_destructor_do_not_spoil_the_exit", "--nocapture"]);
    child.env(CHILD, c_plugin("background", &[]));
    for _ in 0..100 {
        let output = succeed(&mut child);
        assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"));
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    }
}
