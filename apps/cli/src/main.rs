//! The `kvern` command.

fn main() -> std::process::ExitCode {
    kvern_cli::main(std::env::args_os(), None).into()
}
