//! Runs the filesystem suite below a URI, with the plugins of `OPDOCK_PLUGIN_PATH`, and exits with 1 on a failure.

use std::process::ExitCode;

use opdock_host::{Host, Result};

#[allow(unsafe_code)]
fn main() -> Result<ExitCode> {
    let [uri] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        eprintln!("usage: conformance URI");
        return Ok(ExitCode::from(2));
    };
    let host = Host::new();
    // SAFETY: whoever names a plugin asks for its code to run.
    unsafe { host.load_env() }?;
    let report = opdock_check::filesystem::run(&host, uri)?;
    println!("{report}");
    Ok(if report.is_success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
