//! Metrics and logs. `make metrics-test` also runs the test that needs Prometheus.

use std::collections::BTreeSet;
use std::process::Command;

use berth_nvml_stand_in::{Driver, StandIn};
use serde_json::Value;

use crate::harness::{Cluster, Daemon, current_user, eventually, fleet, http, wait_for};
use crate::manual::Page;
use crate::manual::reference::metrics::{self, Scrapes};

const ALERTS: &str = include_str!("../../deploy/monitoring/alerts.yml");
const DASHBOARD: &str = include_str!("../../deploy/monitoring/dashboard.json");
const PROMETHEUS_EXAMPLE: &str = include_str!("../../deploy/monitoring/prometheus.yml");

/// Three controllers, a simulated node `n1`, and this machine as `real`, with NVML played by the stand-in.
struct MonitoredCluster {
    cluster: Cluster,
    /// The addresses at which metrics are served: first the three controllers', and then the agent's on `real`.
    targets: Vec<String>,
    _library: StandIn,
}

impl MonitoredCluster {
    fn start() -> Self {
        let mut cluster = Cluster::empty();
        let targets = Vec::from_iter((1..=4).map(|host| format!("{}.{host}:7401", cluster.network)));
        for target in &targets[..3] {
            let controller = cluster.add_controller();
            controller.command.args(["--metrics-listen", target, "--log-format", "json"]);
            controller.command.env("BERTH_LOG", "allocations=debug");
            controller.start();
        }
        cluster.cli.ok("cluster init --timeout 60");
        cluster.add_fleet(&fleet(1, 2));
        let library = StandIn::install(&cluster.path("nvml"), &Driver::with_gpus(1)).unwrap();
        let settings = format!("nvml_library = {:?}\nlock_directory = 'locks'\nunconfined = true\n", library.library());
        cluster.add_agent("real", &format!("{settings}metrics_listen = '{}'\nlog_format = 'json'", targets[3]));
        cluster.agents.iter_mut().for_each(Daemon::start);
        cluster.await_agents();
        Self { cluster, targets, _library: library }
    }

    /// Leaves an ended job, a held GPU, a waiting job, a drained GPU and a drained node. Returns the GPU's holder.
    fn make_one_of_everything(&self) -> u64 {
        let cli = &self.cluster.cli;
        cli.ok("run -w n1 -g1 --timeout 60 true");
        let held = cli.id("alloc -w real --gpus 1 -c1 --timeout 60");
        self.cluster.submit("-w real --gpus 1 -c1 --timeout 60", "true");
        cli.ok("drain n1 --gpu 0 --reason hot --timeout 60");
        cli.ok("drain n1 --reason fans --timeout 60");
        held
    }

    fn scrape(&self, target: usize) -> String {
        http::send(&self.targets[target], "GET /metrics", &[], "").map(http::Response::text).unwrap_or_default()
    }

    /// `None` if no controller leads at this moment, or none follows.
    fn scrape_one_of_each(&self) -> Option<Scrapes> {
        let controllers = [0, 1, 2].map(|target| self.scrape(target));
        let leader = controllers.iter().find(|scrape| scrape.contains("berth_gpus"))?.clone();
        let follower = controllers.iter().find(|scrape| scrape.contains("\nberth_controller_leader 0"))?.clone();
        Some(Scrapes { leader, follower, agent: self.scrape(3) })
    }

    /// The sum of the series that begin with `name` and have all of `labels`, over the daemons that run.
    fn total(&self, name: &str, labels: &[&str]) -> f64 {
        let all = String::from_iter((0..self.targets.len()).map(|target| self.scrape(target)));
        let is_wanted = |line: &&str| {
            line.split(['{', ' ']).next() == Some(name) && labels.iter().all(|label| line.contains(label))
        };
        all.lines().filter(is_wanted).map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    #[track_caller]
    fn await_total(&self, name: &str, labels: &[&str], value: u64) {
        eventually(&format!("{name} with {labels:?} is {value}"), || self.total(name, labels) == value as f64);
    }
}

/// The names of the metrics that a text mentions, without the suffixes of histograms and counters.
fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| word.starts_with("berth_"));
    words
        .map(|word| {
            ["_bucket", "_sum", "_count", "_total"].iter().find_map(|end| word.strip_suffix(end)).unwrap_or(word)
        })
        .collect()
}

#[test]
fn the_metrics_count_each_thing_once_across_a_failover_and_are_those_that_are_documented() {
    let mut monitored = MonitoredCluster::start();
    let held = monitored.make_one_of_everything();
    let user = format!("user=\"{}\"", current_user());
    let await_full_state = |monitored: &MonitoredCluster| {
        monitored.await_total("berth_controller_leader", &[], 1);
        monitored.await_total("berth_gpus", &["held"], 1);
        monitored.await_total("berth_gpus", &["unavailable", "h100"], 2);
        monitored.await_total("berth_gpus", &[], 3);
        monitored.await_total("berth_user_gpus", &[&user], 1);
        monitored.await_total("berth_allocations", &["booked"], 1);
        monitored.await_total("berth_node_not_up", &["n1", "drained"], 1);
        monitored.await_total("berth_agents_connected", &[], 2);
        monitored.await_total("berth_agent_connected", &["real"], 1);
        monitored.await_total("berth_gpu_allocation", &["gpu=\"0\""], held);
        monitored.await_total("berth_gpu_power_watts", &[], 70);
    };
    await_full_state(&monitored);
    // On a busy machine, an unplanned election can leave a change uncounted. No change is ever counted twice.
    let counted = |monitored: &MonitoredCluster| monitored.total("berth_allocations_submitted_total", &[]);
    assert!((1.0..=3.0).contains(&counted(&monitored)));
    assert!(monitored.total("berth_store_sync_seconds_count", &[]) > 0.0);
    let [life, left] = ["life", "left"].map(|part| monitored.total(&format!("berth_certificate_{part}_seconds"), &[]));
    assert!(life / 2.0 < left && left < life, "{left} of {life}");
    eventually("the job's wait grows", || monitored.total("berth_longest_wait_seconds", &[]) >= 1.0);

    let scrapes = wait_for("a scrape finds a leader and a follower", || monitored.scrape_one_of_each());
    let mut reference = Page::read("docs/reference/metrics.md");
    reference.assert_generated(&metrics::render(&scrapes));
    let all = [scrapes.leader, scrapes.follower, scrapes.agent].concat();
    assert_eq!(metric_names(&all), metric_names(&reference.text));
    for used in [ALERTS, DASHBOARD] {
        assert_eq!(metric_names(used).difference(&metric_names(&all)).next(), None);
    }

    let leader = monitored.cluster.leader();
    monitored.cluster.controllers[leader].kill();
    await_full_state(&monitored);
    let before = counted(&monitored);
    monitored.cluster.controllers[leader].start();
    monitored.await_total("berth_controller_in_touch", &[], 3);
    assert_eq!(counted(&monitored), before);

    let is_cancellation = |line: &str| {
        let entry: Value = serde_json::from_str(line).unwrap_or_default();
        entry["allocation"].is_u64() && entry["user"] == current_user() && entry["state"] == "cancelled"
    };
    eventually("a change of state is logged with its fields", || {
        let cli = &monitored.cluster.cli;
        cli.ok(&format!("cancel {} --timeout 60", cli.id("alloc --at now+9h -w real -c1 --timeout 60")));
        monitored.cluster.controllers.iter().any(|controller| controller.log().lines().any(is_cancellation))
    });
    for daemon in monitored.cluster.controllers.iter().chain(&monitored.cluster.agents[1..]) {
        let log = daemon.log();
        for line in log.rsplit_once('\n').unwrap().0.lines() {
            let entry: Value = serde_json::from_str(line).expect(line);
            assert!(["timestamp", "level", "message", "target"].iter().all(|key| entry[key].is_string()), "{line}");
        }
    }
}

#[test]
fn a_metrics_address_that_is_taken_stops_the_daemon_and_its_last_log_line_is_json() {
    let mut cluster = Cluster::empty();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let controller = cluster.add_controller();
    controller.command.args(["--log-format=JSON", "--metrics-listen", &taken.local_addr().unwrap().to_string()]);
    controller.start();
    assert_eq!(controller.await_exit().code(), Some(1));
    let last: Value = serde_json::from_str(controller.log().lines().last().unwrap()).unwrap();
    assert!(last["level"] == "ERROR" && last["message"].as_str().unwrap().starts_with("cannot serve metrics on"));
    cluster.cli.refuses("controller --log-format xml", 2, "text, json");
}

#[test]
#[ignore = "needs prometheus"]
fn prometheus_answers_every_query_of_the_dashboard_and_notices_a_dead_controller() {
    let mut monitored = MonitoredCluster::start();
    let examples = ["ctl1:7401", "ctl2:7401", "ctl3:7401", "gpu01:7402"].into_iter().zip(&monitored.targets);
    let settings =
        examples.fold(PROMETHEUS_EXAMPLE.replace("15s", "2s"), |text, (example, target)| text.replace(example, target));
    monitored.cluster.write("prometheus.yml", &settings);
    monitored.cluster.write("alerts.yml", ALERTS);
    let address = format!("{}.9:9090", monitored.cluster.network);
    let mut command = Command::new("prometheus");
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=series", "--web.listen-address", &address]);
    command.current_dir(monitored.cluster.path(""));
    let mut prometheus = Daemon::new("prometheus", monitored.cluster.path("prometheus"), command);
    prometheus.start();
    let await_numbers = |query: &str| {
        eventually(&format!("{query} gives numbers"), || {
            let form = String::from_iter(query.bytes().map(|byte| format!("%{byte:02x}")));
            let reply = http::send(&address, &format!("GET /api/v1/query?query={form}"), &[], "");
            let answer: Value =
                serde_json::from_str(&reply.map(http::Response::text).unwrap_or_default()).unwrap_or_default();
            let is_number = |series: &Value| series["value"][1].as_str().unwrap().parse::<f64>().unwrap().is_finite();
            answer["data"]["result"].as_array().is_some_and(|all| !all.is_empty() && all.iter().all(is_number))
        });
    };
    await_numbers("sum(up) == 4");
    monitored.make_one_of_everything();

    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter().filter(|panel| panel["type"] != "row");
    for target in panels.flat_map(|panel| panel["targets"].as_array().unwrap()) {
        await_numbers(&target["expr"].as_str().unwrap().replace("$__rate_interval", "10m"));
    }
    await_numbers("ALERTS{alertname='BerthGpuFault', node='n1'}");

    let leader = monitored.cluster.leader();
    monitored.cluster.controllers[leader].kill();
    await_numbers(&format!("ALERTS{{alertname='BerthControllerDown', instance='{}'}}", monitored.targets[leader]));
    await_numbers("sum(berth_gpus) == 3 unless on () ALERTS{alertname='BerthNoLeader'}");
    monitored.cluster.controllers[(leader + 1) % 3].kill();
    await_numbers("ALERTS{alertname='BerthNoLeader'}");
}
