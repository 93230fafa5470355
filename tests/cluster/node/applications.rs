//! Real programs, from the batch scripts in `examples/batch`, and a real SSH server. `make applications` runs these.

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use berth_nvml_stand_in::Driver;

use crate::harness::{Cluster, CommandOutput, Daemon, berth_binary, eventually};
use crate::support::cgroups::{cgroups_of, remove_guest};
use crate::support::files::write_under;
use crate::support::prerequisites::require_cgroups;
use crate::support::real_node::{RealNode, make_devices};

/// Starts two agents on this machine, both of which confine their jobs.
fn two_nodes() -> Cluster {
    let mut cluster = Cluster::start(1, "");
    ["n1", "n2"].into_iter().for_each(|name| cluster.add_agent(name, "address = '127.0.0.1'").start());
    cluster.await_agents();
    cluster
}

/// Submits an example script, and returns the lines of its output, sorted.
fn submit(cluster: &Cluster, flags: &str, example: &str, variables: &[(&str, &str)], state: &str) -> Vec<String> {
    let mut submit = cluster
        .cli
        .command(&format!("submit -o out -e errors {flags} {}/examples/batch/{example}", env!("CARGO_MANIFEST_DIR")));
    let path = format!("{}:{}", Path::new(&berth_binary()).parent().unwrap().display(), std::env::var("PATH").unwrap());
    assert!(submit.env("PATH", path).envs(variables.iter().copied()).status().unwrap().success());
    cluster.cli.run("wait 1");
    assert_eq!(cluster.cli.show(1)["state"], state, "{}{}", cluster.read("out"), cluster.read("errors"));
    let mut lines: Vec<_> = cluster.read("out").lines().map(str::to_owned).collect();
    lines.sort();
    lines
}

fn shell(cluster: &Cluster, script: &str) -> String {
    let output =
        CommandOutput::new(Command::new("sh").args(["-ec", script]).current_dir(cluster.path("")).output().unwrap());
    assert_eq!(output.status, Some(0), "{output:?}");
    output.stdout
}

#[test]
#[ignore = "needs PyTorch"]
fn pytorch_reduces_over_two_nodes() {
    let lines = submit(&two_nodes(), "", "torch.sh", &[("GLOO_SOCKET_IFNAME", "lo")], "completed");
    assert_eq!(lines, ["rank 0 on n1 has 3", "rank 1 on n2 has 3"]);
}

#[test]
#[ignore = "needs Open MPI"]
fn mpirun_reduces_over_two_nodes_inside_the_job() {
    let cluster = two_nodes();
    let program = r#"
        #include <mpi.h>
        #include <stdio.h>
        #include <stdlib.h>
        int main(void) {
            int rank, own, total;
            MPI_Init(NULL, NULL);
            MPI_Comm_rank(MPI_COMM_WORLD, &rank);
            own = rank + 1;
            MPI_Allreduce(&own, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
            printf("rank %d on %s has %d\n", rank, getenv("BERTH_NODE"), total);
            return MPI_Finalize() || system("grep -q berth-1- /proc/self/cgroup");
        }"#;
    cluster.write("sum.c", program);
    shell(&cluster, "mpicc -Wall -Werror -o sum sum.c");
    let on_one_host = [
        ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
        ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
        ("OMPI_MCA_pml", "ob1"),
        ("OMPI_MCA_btl", "self,tcp"),
        ("OMPI_MCA_btl_tcp_if_include", "lo"),
        ("OMPI_MCA_oob_tcp_if_include", "lo"),
        ("OMPI_MCA_if_base_do_not_resolve", "1"),
    ];
    assert_eq!(
        submit(&cluster, "", "mpi.sh ./sum", &on_one_host, "completed"),
        ["rank 0 on n1 has 3", "rank 1 on n2 has 3"]
    );
}

#[test]
#[ignore = "needs Apptainer"]
fn a_container_keeps_its_jobs_gpu_cpus_and_memory_limit() {
    require_cgroups();
    let (node, devices) = (RealNode::start(Driver::with_gpus(4), ""), tempfile::tempdir_in("/dev").unwrap());
    make_devices(&node.cluster, devices.path(), (0..4).map(|minor| (195, minor)));
    let build = "mkdir -p image/bin image/etc; cp $(command -v busybox) probe image/bin; echo inside >image/etc/where
        for applet in $(busybox --list); do ln -s busybox image/bin/$applet 2>/dev/null || true; done";
    shell(&node.cluster, build);
    let look = "echo 1 $(cat /etc/where); echo 2 $(probe); taskset -p ffffffff $$ >&2; echo 3 $(nproc); \
                dd if=/dev/zero of=/dev/null bs=600M count=1; echo 4 $?";
    // The test runs as root, so it must ask for the user namespace that an ordinary user's container gets by default.
    let script = format!("container.sh --userns image sh -c '{look}'");
    let lines = submit(&node.cluster, "-c1 --mem 300", &script, &[], "out_of_memory");
    let threads = node.cluster.cli.json("discover")["cores"][0]["cpus"].as_array().unwrap().len();
    assert_eq!(lines, ["1 inside", "2 195:2", &format!("3 {threads}"), "4 137"]);
}

#[test]
#[ignore = "needs OpenSSH's server"]
fn a_login_by_ssh_has_no_gpu_and_then_that_of_its_users_reservation() {
    require_cgroups();
    let node = RealNode::start(Driver::with_gpus(4), "");
    let cluster = &node.cluster;
    make_devices(cluster, &cluster.path("dev"), (0..4).map(|minor| (195, minor)));
    let (folder, host) = (cluster.path("").display().to_string(), format!("{}.99", cluster.network));
    let adopt = format!("session required pam_exec.so {} adopt --config {folder}n1.toml", berth_binary());
    write_under(
        &cluster.path("pam"),
        "sshd",
        &format!("auth required pam_permit.so\naccount required pam_permit.so\n{adopt}"),
    );
    let passwd = fs::read_to_string("/etc/passwd").unwrap();
    cluster.write("passwd", &format!("{passwd}ana:x:54321:54321::/:/bin/sh\n"));
    let keys = format!("HostKey {folder}key\nAuthorizedKeysFile {folder}key.pub\nStrictModes no");
    cluster.write("sshd.conf", &format!("ListenAddress {host}:2222\nUsePAM yes\nPidFile none\n{keys}\n"));
    shell(cluster, "ssh-keygen -q -t ed25519 -N '' -f key");
    // The server runs in a mount namespace, with its own users, PAM settings and /run.
    let serve = "mount --bind pam /etc/pam.d; mount --bind passwd /etc/passwd; mount -t tmpfs -o mode=755 run /run
        mkdir /run/sshd; exec /usr/sbin/sshd -De -f $PWD/sshd.conf";
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-ec", serve]).current_dir(&folder);
    let mut server = Daemon::new("sshd", cluster.path("sshd"), command);
    server.start();
    eventually("it listens", || TcpStream::connect((host.as_str(), 2222)).is_ok());
    let options = "-F none -i key -p 2222 -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=known";
    let look = || shell(cluster, &format!("ssh {options} ana@{host} '{folder}probe; cat /proc/self/cgroup'"));

    let as_guest = look();
    remove_guest(&cgroups_of(&as_guest));
    assert!(as_guest.starts_with('\n'), "{as_guest}");
    cluster.cli_as("user", "ana").ok("alloc -g1 --wait");
    let as_holder = look();
    assert!(as_holder.starts_with("195:2\n") && as_holder.contains("/berth-1-"), "{as_holder}");
}
