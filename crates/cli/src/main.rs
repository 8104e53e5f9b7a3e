//! The `opdock` program.

fn main() -> std::process::ExitCode {
    let program = std::env::current_exe().unwrap_or_else(|_| "opdock".into());
    opdock::run_as([program], std::env::args_os()).into()
}
