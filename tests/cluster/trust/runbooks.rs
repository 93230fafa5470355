//! Runs the manual's commands for deploying, replacing a disk and restoring, exactly as they are written.
//!
//! A folder stands in for each host, and the test itself stands in for systemd.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::harness::{Cli, Cluster, CommandOutput, Daemon, berth_binary, current_user, fleet};

const DEPLOY: &str = include_str!("../../../docs/deploy.md");
const OPERATIONS: &str = include_str!("../../../docs/operations.md");
const HOSTS: [&str; 3] = ["ctl1", "ctl2", "ctl3"];

/// The shell blocks under a heading.
fn blocks(page: &'static str, heading: &str) -> impl Iterator<Item = &'static str> {
    let (_, section) = page.split_once(&format!("# {heading}\n")).expect("the manual has this heading");
    let section = section.split_once("\n##").map_or(section, |(own, _)| own);
    section.split("```sh\n").skip(1).map(|block| block.split_once("```").unwrap().0)
}

struct Site {
    cluster: Cluster,
    /// The last token that `berth token` printed.
    token: String,
}

impl Site {
    /// Sets up `ctl1` and `ctl2` as "By hand" says, `ctl3` as the Ansible role would, and one node.
    fn deploy() -> Self {
        let mut cluster = Cluster::empty();
        for (index, host) in HOSTS.into_iter().enumerate() {
            for folder in ["etc/berth", "var/lib", "root"] {
                fs::create_dir_all(cluster.path(host).join(folder)).unwrap();
            }
            let (data, address) = (format!("{host}/var/lib/berth/controller"), cluster.address(index));
            let line = format!("controller --config {host}/etc/berth/controller.toml --data {data} --listen {address}");
            cluster.controllers.push(Daemon::new(host, cluster.path(host), cluster.cli.command(&line)));
        }
        cluster.cli.config = Some(cluster.path("ctl1/root/.config/berth/client.toml"));
        let mut site = Self { cluster, token: String::new() };
        let by_hand = Vec::from_iter(blocks(DEPLOY, "By hand"));
        site.run_on("ctl1", by_hand[0]);
        site.run_on("ctl1", "berth token --role controller --name ctl2");
        let group = nix::unistd::getgid().to_string();
        site.run_on(
            "ctl2",
            &by_hand[1].replace("ROLE", "controller").replace("UNIT", "berth-controller").replace("GROUP", &group),
        );
        site.run_on("ctl1", "berth cluster add ctl2:7400\nberth token --role controller --name ctl3");
        site.run_on(
            "ctl3",
            "berth cert join --out /var/lib/berth/controller/tls TOKEN\ntouch /etc/berth/controller.toml",
        );
        site.run_on("ctl3", "systemctl start berth-controller");
        site.run_on("ctl1", "berth cluster add ctl3:7400");
        // Jobs run as the operator's name.
        site.cluster.cli = site.cluster.join_person("operator", &current_user());
        site.cluster.write("fleet.toml", &fleet(1, 2));
        site.cluster.join_agent(&site.cluster.token(""), "n1");
        site
    }

    /// Runs commands on a host. A `systemctl` line starts or stops its controller, and the other lines go to a shell.
    #[track_caller]
    fn run_on(&mut self, host: &str, commands: &str) {
        let mut script = String::new();
        for line in commands.lines() {
            let Some(action) = line.strip_prefix("systemctl ") else {
                script = script + line + "\n";
                continue;
            };
            self.shell(host, &std::mem::take(&mut script));
            let daemon = self.cluster.controllers.iter_mut().find(|daemon| daemon.name == host).unwrap();
            match action {
                "stop berth-controller" => daemon.kill(),
                "start berth-controller" | "enable --now berth-controller" => daemon.start(),
                other => panic!("no stand-in for systemctl {other}"),
            }
        }
        self.shell(host, &script);
    }

    /// Runs a script, with the host's folder as its root directory and the test's addresses in place of the names.
    #[track_caller]
    fn shell(&mut self, host: &str, script: &str) {
        let root = self.cluster.path(host);
        let mut script = script.replace("TOKEN", &self.token);
        for path in ["/var/lib/berth", "/etc/berth", "/root/"] {
            script = script.replace(path, &format!("{}{path}", root.display()));
        }
        for (index, name) in HOSTS.into_iter().enumerate() {
            script = script.replace(&format!("{name}:7400"), &self.cluster.address(index));
        }
        let mut bash = Command::new("bash");
        bash.args(["-ec", &format!("berth() {{ '{}' --timeout 60 \"$@\"; }}\n{script}", berth_binary())]);
        bash.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", root.join("root")).current_dir(root.join("root"));
        let output = CommandOutput::new(bash.output().unwrap());
        assert_eq!(output.status, Some(0), "on {host}: {script}{output:?}");
        if let Some(token) = output.stdout.lines().find(|line| line.starts_with("berth1.")) {
            self.token = token.to_owned();
        }
    }

    /// Runs a runbook's block, with `subject` in place of `ctl2`. Each part begins with a comment that names its host.
    #[track_caller]
    fn follow(&mut self, block: &str, subject: &str) {
        for part in block.replace("ctl2", subject).split("# On ").skip(1) {
            let (place, commands) = part.split_once(":\n").unwrap();
            let hosts = if place == "every controller" { &HOSTS[..] } else { &[place][..] };
            hosts.iter().for_each(|host| self.run_on(host, commands));
        }
    }

    fn lose_disk(&mut self, host: usize) {
        self.cluster.controllers[host].kill();
        fs::remove_dir_all(self.cluster.path(HOSTS[host]).join("var/lib/berth")).unwrap();
    }

    fn replace_disk(&mut self, host: usize) {
        blocks(OPERATIONS, "Replace a lost disk").for_each(|block| self.follow(block, HOSTS[host]));
    }

    fn restore(&mut self) {
        let steps = Vec::from_iter(blocks(OPERATIONS, "Restore a backup"));
        let [first, each_other] = steps[..] else { panic!("{steps:?}") };
        self.follow(first, "ctl2");
        HOSTS[1..].iter().for_each(|host| self.follow(each_other, host));
    }

    /// Checks that there are three voters, that each answers an up-to-date read, and that the cluster can sign.
    #[track_caller]
    fn assert_healthy(&self) {
        let cli = &self.cluster.cli;
        let status = cli.json("cluster status --timeout 60");
        let is_sound = |member: &serde_json::Value| member["reachable"] == true && member["role"] != "learner";
        assert_eq!(Vec::from_iter(status["members"].as_array().unwrap().iter().map(is_sound)), [true; 3], "{status}");
        let file = fs::read_to_string(cli.config.as_ref().unwrap()).unwrap();
        let credentials = String::from_iter(file.split_inclusive('\n').filter(|line| !line.starts_with("controllers")));
        for (index, host) in HOSTS.into_iter().enumerate() {
            let only = format!("controllers = ['{}']\n{credentials}", self.cluster.address(index));
            let config = Some(self.cluster.write(&format!("operator-{}/{host}.toml", current_user()), &only));
            Cli { config, ..cli.clone() }.ok("list --timeout 60");
        }
        assert_eq!(cli.json("cert status")["entrusted"], json!(true));
    }
}

#[test]
fn the_runbook_for_a_lost_disk_works_on_each_kind_of_controller() {
    let mut site = Site::deploy();
    let job = site.cluster.start_job("-g1", "job", 0);
    for host in 0..3 {
        // The second controller's folder is left in place, as it would be if it were only damaged.
        if host != 1 {
            site.lose_disk(host);
        }
        site.replace_disk(host);
        site.assert_healthy();
    }
    let status = site.cluster.cli.json("cert status");
    assert_eq!(status["revocations"].as_array().unwrap().len(), 3, "{status}");
    let old = site.cluster.path("ctl2/var/lib/berth/controller.old/tls/client.toml");
    site.cluster.cli.refuses(&format!("cert renew --config {}", old.display()), 1, "were revoked");
    site.cluster.write("job.go", "");
    assert_eq!(site.cluster.cli.await_state(job, "completed")["attempt"], 1);
}

#[test]
fn the_runbook_for_a_restore_works_with_the_disks_and_without() {
    let mut site = Site::deploy();
    let job = site.cluster.start_job("-g1", "job", 0);
    site.run_on("ctl1", "berth cluster backup monday.berth");
    site.restore();
    site.assert_healthy();

    // After this replacement, the first controller's settings name no certificate files. A restore must work then too.
    site.replace_disk(0);
    (0..3).for_each(|host| site.lose_disk(host));
    site.restore();
    site.assert_healthy();
    site.cluster.write("job.go", "");
    assert_eq!(site.cluster.cli.await_state(job, "completed")["attempt"], 1);
    assert_eq!(site.cluster.cli.ok("run -g1 --timeout 60 echo ran"), "ran\n");
}
