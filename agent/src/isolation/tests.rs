//! Where jobs' cgroups go, and that the kernel enforces the device filter.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::sys::stat::{Mode, SFlag, makedev, mknod};
use nix::unistd::{AccessFlags, Uid, access};
use tempfile::TempDir;

use super::mounts::Hierarchy;
use super::*;
use crate::os::processes::ProcessMark;
use crate::tests::eventually;

#[test]
fn jobs_go_below_the_agent_in_v1_and_at_the_top_or_beside_it_in_v2() {
    let mounts = "1 0 0:1 / /sys rw - sysfs sysfs rw\n\
                  2 1 0:2 /docker /cg/cpu,cpuacct rw shared:3 - cgroup cgroup rw,cpu,cpuacct\n\
                  3 1 0:3 / /cg/unified rw - cgroup2 cgroup2 rw,nsdelegate";
    let own = "3:cpuset:/other\n2:cpu,cpuacct:/docker/agent\n0::/user.slice/app.slice/agent.service";
    let folders = |chosen: Option<&str>, is_root| {
        Vec::from_iter(mounts::parse(mounts, own, chosen.map(Path::new), is_root).into_iter().map(|it| it.folder))
    };
    assert_eq!(folders(None, true), [Path::new("/cg/unified"), Path::new("/cg/cpu,cpuacct/agent")]);
    assert_eq!(folders(None, false)[0], Path::new("/cg/unified/user.slice/app.slice"));
    for chosen in ["/jobs.slice", "jobs.slice", "/cg/unified/jobs.slice"] {
        assert_eq!(folders(Some(chosen), true)[0], Path::new("/cg/unified/jobs.slice"));
    }
}

/// The agent uses v1 for devices only where v2 is missing, so each is tried by itself.
#[test]
#[ignore = "needs cgroups"]
fn needs_cgroups_each_mounted_version_denies_all_gpus_but_the_jobs_own_and_can_be_emptied() {
    let has_devices = |it: &Hierarchy| it.v1_controllers.as_ref().is_none_or(|all| all.contains(&"devices".into()));
    let hierarchies: Vec<_> = mounts::hierarchies(None).into_iter().filter(has_devices).collect();
    let are_writable = hierarchies.iter().all(|it| access(&it.folder, AccessFlags::W_OK).is_ok());
    assert!(Uid::effective().is_root() && are_writable, "this test needs root, and cgroups that can be written");
    assert!(!hierarchies.is_empty());
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("proc")).unwrap();
    fs::write(folder.path().join("proc/devices"), "4000 nvidia-caps\n").unwrap();
    let own = [(195, 2), (226, 200), (4000, 282)];
    let allowed = [&own[..], &[(195, 255), (1, 3)]].concat();
    let denied = [(195, 0), (195, 3), (226, 2), (226, 201), (4000, 417)];
    let limits = CgroupLimits {
        device_rules: device_filter::device_rules(&own, &denied, folder.path()),
        ..CgroupLimits::default()
    };
    for (major, minor) in allowed.iter().chain(&denied) {
        let path = folder.path().join(format!("{major}:{minor}"));
        mknod(&path, SFlag::S_IFCHR, Mode::S_IRUSR, makedev((*major).into(), (*minor).into())).unwrap();
    }
    for hierarchy in hierarchies {
        let isolation = Isolation::detect_in(vec![hierarchy], &[Control::Devices], 0);
        let cgroup = isolation.create(&format!("berth-test-{:x}", ProcessMark::generate().0), &limits).unwrap();
        let run = |script: &str| {
            let (entry, mut shell) = (cgroup.open_entry().unwrap(), Command::new("sh"));
            // SAFETY: `enter` makes only system calls.
            unsafe { shell.pre_exec(move || entry.enter()) }.args(["-c", script]).current_dir(&folder).output().unwrap()
        };
        let is_denied = |(major, minor): &(u32, u32)| {
            String::from_utf8_lossy(&run(&format!("true <{major}:{minor}")).stderr).contains("not permitted")
        };
        let verdicts = (allowed.iter().any(is_denied), denied.iter().all(is_denied));
        run("setsid sleep 600 >&- 2>&- &");
        let (escapees, stays) = (cgroup.processes(), !cgroup.remove());
        eventually(|| cgroup.destroy().then_some(()));
        assert_eq!((verdicts, escapees.len(), stays), ((false, true), 1, true), "{isolation:?}");
    }
}
