//! The `changehub` program: the hub and its command line.

mod cli;
mod event;
mod format;
mod limits;
mod routing;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::run()
}
