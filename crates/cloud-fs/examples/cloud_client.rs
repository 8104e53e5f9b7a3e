//! Uses a bucket in the ways that the command line cannot, for the tests in `tests/python/cloud`:
//! `cloud_client SCENARIO URI`, with the plugin in `OPDOCK_PLUGIN_PATH`. It panics if the outcome is wrong.

#![allow(unsafe_code)]

use opdock_host::fs::WriteMode;
use opdock_host::{Code, Host, Result};

/// Large enough to go in parts.
const LARGE: usize = 20 << 20;

fn main() -> Result<()> {
    let [scenario, uri] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else { panic!("give SCENARIO and URI") };
    let host = Host::new();
    // SAFETY: whoever names a plugin asks for its code to run.
    unsafe { host.load_env() }?;
    match &**scenario {
        "race-small" => lose_a_race(&host, uri, 10),
        "race-large" => lose_a_race(&host, uri, LARGE),
        "fork" => fork_while_writing(&host, uri),
        // The host is dropped inside the runtime too.
        "tokio" => {
            tokio::runtime::Builder::new_current_thread().build()?.block_on(async move { round_trip(&host, uri) })
        }
        _ => panic!("there is no scenario '{scenario}'"),
    }
}

fn round_trip(host: &Host, uri: &str) -> Result<()> {
    let bytes = vec![b'r'; LARGE];
    host.files().write(uri, &bytes)?;
    assert!(host.files().read(uri)? == bytes);
    Ok(())
}

fn lose_a_race(host: &Host, uri: &str, size: usize) -> Result<()> {
    let mut writer = host.files().open_writer(uri, WriteMode::CREATE_NEW)?;
    writer.append(&vec![0; size])?;
    host.files().write(uri, b"winner")?;
    assert_eq!(writer.close().map_err(|error| error.code()), Err(Code::ALREADY_EXISTS));
    Ok(())
}

fn fork_while_writing(host: &Host, uri: &str) -> Result<()> {
    let mut writer = host.files().open_writer(format!("{uri}/parent"), WriteMode::REPLACE)?;
    writer.append(&vec![b'p'; LARGE])?;
    // SAFETY: a host is made to be used on both sides of a fork.
    let child = unsafe { libc::fork() };
    if child == 0 {
        drop(writer);
        return round_trip(host, &format!("{uri}/child"));
    }
    let mut status = -1;
    // SAFETY: `status` is valid for the call.
    unsafe { libc::waitpid(child, &mut status, 0) };
    assert_eq!(status, 0);
    writer.close()
}
