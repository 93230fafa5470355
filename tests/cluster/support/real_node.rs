//! An agent that manages this machine. The stand-in library plays NVML, and device files with no driver play the GPUs.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use berth_nvml_stand_in::{Driver, StandIn};
use nix::sys::stat::{Mode, SFlag, makedev, mknod};
use serde_json::Value;

use super::files::{write_program, write_under};
use crate::harness::{Cluster, wait_for};

/// A cluster whose one node, `n1`, is this machine.
pub struct RealNode {
    pub cluster: Cluster,
    pub driver: Driver,
    pub library: StandIn,
}

impl RealNode {
    pub fn start(driver: Driver, settings: &str) -> Self {
        Self::start_in(Cluster::start(1, ""), driver, settings)
    }

    pub fn start_in(mut cluster: Cluster, driver: Driver, settings: &str) -> Self {
        let library = StandIn::install(&cluster.path("nvml"), &driver).unwrap();
        let own = format!("nvml_library = {:?}\nlock_directory = 'locks'\n", library.library());
        cluster.add_agent("n1", &(own + settings)).start();
        cluster.await_agents();
        Self { cluster, driver, library }
    }

    pub fn change_driver(&mut self, edit: impl FnOnce(&mut Driver)) {
        edit(&mut self.driver);
        self.library.set(&self.driver).unwrap();
    }

    pub fn gpu_states(&self) -> Vec<String> {
        self.cluster.cli.rows("gpus").iter().map(|gpu| gpu["state"].as_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    pub fn await_gpu(&self, index: usize, matches: impl Fn(&Value) -> bool) -> Value {
        wait_for("the GPU changes", || self.cluster.cli.rows("gpus").into_iter().nth(index).filter(&matches))
    }

    /// Waits until a GPU is out of service, and returns the reason.
    #[track_caller]
    pub fn await_withdrawal(&self, index: usize) -> String {
        self.await_gpu(index, |gpu| gpu["reason"].is_string())["reason"].as_str().unwrap().to_owned()
    }
}

/// Starts a node with two AMD GPUs as KFD shows them, with render minors 128 and 136.
pub fn with_amd_gpus(settings: &str) -> RealNode {
    let cluster = Cluster::start(1, "");
    for (node, minor) in [(1, 128), (2, 136)] {
        let folder = format!("root/sys/class/kfd/kfd/topology/nodes/{node}");
        let own = format!("unique_id {node}\nlocation_id {}\ndrm_render_minor {minor}", node << 8);
        write_under(
            &cluster.path(""),
            &format!("{folder}/properties"),
            &format!("simd_count 416\ndevice_id 29711\n{own}"),
        );
        write_under(&cluster.path(""), &format!("{folder}/gpu_id"), &format!("{node}00"));
    }
    RealNode::start_in(cluster, Driver::with_gpus(0), &format!("sysroot = 'root'\n{settings}"))
}

/// Makes the device files in `folder`, and a program `probe` that prints those that the kernel lets it open.
pub fn make_devices(cluster: &Cluster, folder: &Path, numbers: impl IntoIterator<Item = (u64, u64)>) {
    fs::create_dir_all(folder).unwrap();
    for (major, minor) in numbers {
        let path = folder.join(format!("{major}:{minor}"));
        mknod(&path, SFlag::S_IFCHR, Mode::empty(), makedev(major, minor)).unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o666)).unwrap();
    }
    let each = r#"case $( (true <$device) 2>&1) in *"not permitted"*) ;; "" | *"No such device"*) echo $device ;; *) echo "?" ;; esac"#;
    write_program(cluster, "probe", &format!("cd {folder:?}; echo $(for device in *; do\n{each}\ndone)"));
}
