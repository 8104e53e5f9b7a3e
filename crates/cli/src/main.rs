//! The `opdock` program.

fn main() -> std::process::ExitCode {
    opdock::run(std::env::args_os()).into()
}
