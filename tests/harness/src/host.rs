//! Facts about the machine on which the tests run.

/// The binary of the build that this test or benchmark belongs to.
pub fn berth_binary() -> String {
    // Cargo sets this for a test. `make planted-faults-test` relies on it, since its binary is not beside the tests.
    if let Ok(path) = std::env::var("CARGO_BIN_EXE_berth") {
        return path;
    }
    let executable = std::env::current_exe().unwrap();
    let found = executable.ancestors().skip(1).take(2).map(|folder| folder.join("berth")).find(|path| path.is_file());
    found.expect("`berth` is built too").to_str().unwrap().to_owned()
}

pub fn current_user() -> String {
    nix::unistd::User::from_uid(nix::unistd::getuid()).unwrap().expect("this user has a name").name
}

/// Whether a process exists and is not a zombie.
pub fn is_alive(pid: &str) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", pid.trim()));
    stat.is_ok_and(|stat| stat.rsplit_once(") ").is_some_and(|(_, rest)| !rest.starts_with('Z')))
}
