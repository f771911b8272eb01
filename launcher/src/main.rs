//! The `rmpirun` command.

fn main() -> std::process::ExitCode {
    rmpi_launcher::main()
}
