//! `scratch://`, the example filesystem in C.

use std::collections::BTreeMap;

use opdock_host::fs::{Files, WriteMode};
use opdock_host::{Code, Host, Result};
use opdock_tests::{assert_fails, example_c, host_with, load, root};
use serde_json::{Value, json};

const ROOT: &str = "scratch://root";

/// What lies below `ROOT`, in the notation of `cases/filesystem.tsv`.
fn tree(files: &Files) -> Value {
    let describe = |entry: Result<opdock_host::fs::Entry>| match entry.unwrap() {
        entry if entry.metadata.is_dir() => (format!("{}/", entry.name), json!("")),
        entry => {
            let bytes = files.read(format!("{ROOT}/{}", entry.name)).unwrap();
            (entry.name.to_string(), json!(String::from_utf8(bytes).unwrap()))
        }
    };
    files.walk(ROOT).unwrap().map(describe).collect()
}

/// Runs one operation of the table, and gives its value or null.
fn run(files: &Files, operation: &str, arguments: &[Value]) -> Result<Value> {
    let text = |index: usize| arguments[index].as_str().unwrap();
    let path = text(0);
    match operation {
        "stat" => files.stat(path).map(|found| if found.is_dir() { json!("dir") } else { json!(found.size) }),
        "children" => files.list(path)?.map(|entry| Ok(entry?.name.to_string())).collect(),
        "glob" => Ok(files.glob(path)?.iter().map(ToString::to_string).collect()),
        "read" => {
            let mut buffer = vec![0; arguments[2].as_u64().unwrap() as usize];
            let count = files.open_reader(path)?.read_at(arguments[1].as_u64().unwrap(), &mut buffer)?;
            Ok(json!(str::from_utf8(&buffer[..count]).unwrap()))
        }
        "open_read" => files.open_reader(path).map(|_| Value::Null),
        "write" => files.write(path, text(1)).map(Value::from),
        "mkdir" => files.create_dir(path).map(Value::from),
        "mkdirs" => files.create_dirs(path).map(Value::from),
        "rmdir" => files.delete_dir(path).map(Value::from),
        "delete" => files.delete_file(path).map(Value::from),
        "rmtree" => files.delete_tree(path).map(Value::from),
        "rename" => files.rename(path, text(1)).map(Value::from),
        "copy" => files.copy(path, text(1)).map(Value::from),
        _ => panic!("unknown operation {operation}"),
    }
}

#[test]
fn it_answers_like_the_local_filesystem() {
    let table = std::fs::read_to_string(root().join("tests/cases/filesystem.tsv")).unwrap();
    let (mut ran, mut wrong) = (0, Vec::new());
    for row in table.lines().filter(|line| !line.starts_with('#')).skip(1) {
        let row = row.replace("$R", ROOT);
        let [case, setup, operation, arguments, code, result, _] = row.split('\t').collect::<Vec<_>>()[..] else {
            panic!("malformed row: {row}")
        };
        // It has no links and no appending, and some rows are about the spelling of local paths.
        if setup.contains('@') || operation == "append" || !arguments.starts_with(&format!("[\"{ROOT}")) {
            continue;
        }
        let host = host_with([example_c()]);
        let files = host.files();
        files.create_dir(ROOT).unwrap();
        for (name, contents) in serde_json::from_str::<BTreeMap<String, String>>(setup).unwrap() {
            let path = format!("{ROOT}/{name}");
            if name.ends_with('/') { files.create_dir(path) } else { files.write(path, contents) }.unwrap();
        }
        let [setup, arguments, result] = [setup, arguments, result].map(|text| text.parse::<Value>().unwrap());
        let (found, value) = match run(files, operation, arguments.as_array().unwrap()) {
            Ok(value) => (Code::OK, value),
            Err(error) => (error.code(), Value::Null),
        };
        let outcome = json!([found.to_string(), value, tree(files)]);
        if outcome != json!([code, result["value"], result.get("tree").unwrap_or(&setup)]) {
            wrong.push(format!("{case}: {outcome}"));
        }
        ran += 1;
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert!(ran >= 70, "only {ran} rows ran");
}

#[test]
fn the_root_stays_and_no_path_leaves_it() {
    let host = host_with([example_c()]);
    let files = host.files();
    files.create_dir("scratch://d/").unwrap();
    files.write("scratch:///./d//../f", "x").unwrap();
    assert_eq!(files.read("scratch://f").unwrap(), b"x");
    assert_fails(files.stat("scratch://d/../../f"), Code::INVALID_ARGUMENT, &["outside"]);
    files.delete_file("scratch://f").unwrap();
    files.delete_dir("scratch://d/.").unwrap();
    assert_fails(files.delete_dir("scratch:///"), Code::FAILED_PRECONDITION, &["root"]);
    assert_fails(files.create_dir("scratch://."), Code::ALREADY_EXISTS, &[]);
}

#[test]
fn a_reader_keeps_its_snapshot_past_a_replacement_a_deletion_and_the_host() {
    let host = host_with([example_c()]);
    host.files().write("scratch://f", "first").unwrap();
    let reader = host.files().open_reader("scratch://f").unwrap();
    host.files().write("scratch://f", "second").unwrap();
    host.files().delete_file("scratch://f").unwrap();
    drop(host);
    assert_eq!(reader.read_all().unwrap(), b"first");
}

#[test]
fn a_file_shows_only_once_it_has_closed() {
    let host = host_with([example_c()]);
    let files = host.files();
    files.write("scratch://f", "old").unwrap();
    let mut writer = files.open_writer("scratch://f", WriteMode::REPLACE).unwrap();
    writer.append(&[7; 1 << 20]).unwrap();
    writer.flush().unwrap();
    assert_eq!(files.read("scratch://f").unwrap(), b"old");
    writer.abort();
    assert_eq!(files.read("scratch://f").unwrap(), b"old");
    assert_fails(files.open_writer("scratch://f", WriteMode::APPEND), Code::UNIMPLEMENTED, &["scratch://f"]);
}

#[test]
fn closing_fails_if_the_parent_has_gone() {
    let host = host_with([example_c()]);
    host.files().create_dir("scratch://d").unwrap();
    let writer = host.files().open_writer("scratch://d/f", WriteMode::REPLACE).unwrap();
    host.files().delete_dir("scratch://d").unwrap();
    assert_fails(writer.close(), Code::NOT_FOUND, &["scratch://d/f"]);
}

#[test]
fn threads_that_replace_one_file_each_read_a_whole_version() {
    let host = host_with([example_c()]);
    std::thread::scope(|scope| {
        for id in 1..=4u8 {
            let files = host.files();
            scope.spawn(move || {
                for _ in 0..200 {
                    files.write("scratch://f", vec![id; 100 * usize::from(id)]).unwrap();
                    let bytes = files.read("scratch://f").unwrap();
                    assert_eq!(bytes, vec![bytes[0]; 100 * usize::from(bytes[0])]);
                    assert_eq!(files.list("scratch://").unwrap().count(), 1);
                }
            });
        }
    });
}

#[test]
fn hosts_do_not_share_files() {
    let [first, second] = [host_with([example_c()]), host_with([example_c()])];
    first.files().write("scratch://f", "x").unwrap();
    assert_fails(second.files().stat("scratch://f"), Code::NOT_FOUND, &["scratch://f"]);
}

#[test]
fn an_option_is_refused_rather_than_ignored() {
    let host = Host::builder().option("scratch", "size", "1").build();
    load(&host, example_c()).unwrap();
    assert_fails(host.files().stat("scratch://"), Code::INVALID_ARGUMENT, &["size=1"]);
}
