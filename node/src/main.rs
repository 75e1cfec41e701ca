//! The `scrutineer` binary.

fn main() -> std::process::ExitCode {
    scrutineer::main()
}
