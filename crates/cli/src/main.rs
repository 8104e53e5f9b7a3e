//! The `opdock` program.

#[allow(unsafe_code)]
fn main() -> std::process::ExitCode {
    let program = std::env::current_exe().unwrap_or_else(|_| "opdock".into());
    // SAFETY: whoever names a plugin asks for its code to run.
    unsafe { opdock::run([program], std::env::args_os()) }.into()
}
