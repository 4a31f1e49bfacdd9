//! The command line: one file a command.

pub fn run() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
