//! Which line of `limits.conf` applies to a user.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use tempfile::TempDir;

use crate::isolation::user_limits::UserLimits;
use crate::os::account::Account;

/// The soft and hard limit on open files, and the soft one on the stack in KiB.
fn limits(user: &str, main: &str, later: &str) -> String {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("limits.d")).unwrap();
    for (name, text) in [("limits.conf", main), ("limits.d/9.conf", later), ("limits.d/9.conf.old", "* - nofile 9")] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let (limits, mut shell) = (UserLimits::read(folder.path(), &Account::find(user).unwrap()), Command::new("sh"));
    // SAFETY: `apply` makes only system calls.
    unsafe { shell.pre_exec(move || Ok(limits.apply()?)) }
        .args(["-c", "echo $(ulimit -Sn) $(ulimit -Hn) $(ulimit -Ss)"]);
    String::from_utf8(shell.output().unwrap().stdout).unwrap().trim().to_owned()
}

#[test]
fn the_most_specific_line_of_limits_conf_wins_and_among_equals_the_last() {
    let gid = Account::find("nobody").unwrap().gid;
    let all = "# a comment\r\n\r\n*\t-\tnofile\t300 # another\r\n* SOFT Stack 2048\r\nnonsense\n* soft nofile lots\n";
    for (later, expected) in [
        (String::new(), "300 300 2048"),
        ("* soft nofile 200".into(), "200 300 2048"),
        ("nobody soft nofile 100\n* - nofile 400".into(), "100 400 2048"),
        (format!("@:{gid} hard nofile 250\n* hard nofile 400\n@{gid}: soft stack 1024"), "250 250 1024"),
        (
            "60000: soft nofile 150\n:0 soft nofile 50\nother soft nofile 60\n@no-such-group - nofile 70".into(),
            "150 300 2048",
        ),
    ] {
        assert_eq!(limits("nobody", all, &later), expected, "{later}");
    }
    assert_eq!(limits("root", all, ""), limits("root", "", ""));
    assert!(limits("root", all, "root - nofile 120").starts_with("120 120"));
}
