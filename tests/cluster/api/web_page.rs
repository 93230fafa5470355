//! The server behind the web page. `make ui-test` tries the page itself, in a browser.

use std::fs;
use std::io::BufRead;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::harness::http::{self, Response};
use crate::harness::{Cli, Cluster, Daemon, fleet, wait_for};
use crate::support::files::write_program;

const CALLS: [&str; 7] = [
    "GET /api/feed",
    "POST /api/history",
    "POST /api/why",
    "POST /api/when",
    "POST /api/alloc",
    "POST /api/cancel",
    "POST /api/extend",
];

struct Page {
    process: Daemon,
    address: String,
    secret: String,
}

impl Page {
    fn open(cli: &Cli, name: &str) -> Self {
        Self::served_by(cli.spawn(name, "ui --timeout 60"))
    }

    fn served_by(process: Daemon) -> Self {
        let (address, secret) = wait_for("it prints the link", || {
            let log = process.log();
            let (address, rest) = log.split_once("http://")?.1.split_once("/#secret=")?;
            Some((address.to_owned(), rest.split_once('\n')?.0.to_owned()))
        });
        Self { process, address, secret }
    }

    /// Sends a request as the page would, except for the headers in `changes`. One with an empty value is left out.
    fn send(&self, request: &str, changes: &[(&str, &str)], body: &Value) -> Response {
        let (origin, bearer) = (format!("http://{}", self.address), format!("Bearer {}", self.secret));
        let mut headers = vec![
            ("host", &*self.address),
            ("origin", &origin),
            ("authorization", &bearer),
            ("content-type", "application/json"),
        ];
        headers.retain(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
        headers.extend(changes.iter().filter(|(_, value)| !value.is_empty()));
        http::send(&self.address, request, &headers, &body.to_string()).unwrap()
    }

    #[track_caller]
    fn call(&self, name: &str, body: Value) -> Value {
        let reply = self.send(&format!("POST /api/{name}"), &[], &body);
        let (status, text) = (reply.status, reply.text());
        assert_eq!(status, 200, "{text}");
        serde_json::from_str(&text).unwrap()
    }

    #[track_caller]
    fn refuses(&self, name: &str, body: Value, status: u16, cause: &str) {
        let reply = self.send(&format!("POST /api/{name}"), &[], &body);
        let (given, text) = (reply.status, reply.text());
        assert!(given == status && text.contains(cause), "{given}: {text}");
    }
}

#[test]
fn only_the_page_with_its_own_secret_is_answered() {
    let cluster = Cluster::start(1, &fleet(1, 2));
    let (page, other) = (Page::open(&cluster.cli, "ui"), Page::open(&cluster.cli, "other"));
    assert!(page.address.starts_with("127.0.0.1:") && page.secret.len() == 64);
    let booking = json!({"key": "k", "flags": ["--gpus=1"]});
    let (others, cut_short) = (format!("Bearer {}", other.secret), format!("Bearer {}", &page.secret[..63]));
    let (other_port, cookie) = (format!("http://{}", other.address), format!("secret={}", page.secret));
    let wrong: [(&[(&str, &str)], u16); 10] = [
        (&[("authorization", "")], 401),
        (&[("authorization", "Bearer ")], 401),
        (&[("authorization", &others)], 401),
        (&[("authorization", &cut_short)], 401),
        (&[("authorization", ""), ("cookie", &cookie)], 401),
        (&[("origin", &other_port)], 403),
        (&[("origin", "null")], 403),
        (&[("host", "site.invalid"), ("origin", "http://site.invalid")], 403),
        (&[("host", "127.0.0.1.site.invalid"), ("origin", "")], 403),
        (&[("host", ""), ("origin", "")], 403),
    ];
    for call in CALLS {
        for (changes, status) in wrong {
            assert_eq!(page.send(call, changes, &booking).status, status, "{call} with {changes:?}");
        }
    }
    assert_eq!(cluster.cli.rows("list --all"), [] as [Value; 0]);

    let forwarded = [("host", "localhost:7480"), ("origin", "http://localhost:7480")];
    assert_eq!(page.send("POST /api/alloc", &forwarded, &booking).status, 200);
    let index = page.send("GET /", &[("authorization", ""), ("origin", "")], &Value::Null);
    assert!(index.headers.contains("default-src 'none'") && index.headers.contains("frame-ancestors 'none'"));
    assert!(!index.headers.contains("set-cookie") && !index.headers.contains("access-control"));
    assert!(index.status == 200 && !index.text().contains(&page.secret));
    assert_eq!(page.send("GET /../client.toml", &[], &Value::Null).status, 404);
}

#[test]
fn the_browser_is_given_a_private_file_and_not_the_secret() {
    let cluster = Cluster::start(1, "");
    fs::create_dir(cluster.path("bin")).unwrap();
    write_program(&cluster, "bin/xdg-open", r#"echo "$@" >opened"#);
    let mut command = cluster.cli.command("ui --timeout 60");
    command.env("DISPLAY", "none").env("PATH", cluster.path("bin")).env("TMPDIR", cluster.path(""));
    let mut process = Daemon::new("ui", cluster.path("ui"), command);
    process.start();
    let mut page = Page::served_by(process);

    let file = wait_for("the browser is started", || cluster.read("opened").strip_suffix('\n').map(str::to_owned));
    assert!(!file.contains(&page.secret) && fs::read_to_string(&file).unwrap().contains(&page.secret));
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    cluster.cli.refuses(&format!("ui --port {}", page.address.rsplit(':').next().unwrap()), 1, "cannot listen on");
    assert!(page.process.terminate().success() && !fs::exists(&file).unwrap());
}

#[test]
fn the_page_acts_as_its_user_and_a_repeated_write_takes_effect_once() {
    let cluster = Cluster::start(1, &fleet(1, 2));
    let page = Page::open(&cluster.cli_as("user", "ana"), "ui");
    let bens = cluster.cli_as("user", "ben").id("alloc --gpus 1 --at now+1h -t 1h");
    page.refuses("cancel", json!({"key": "a", "id": bens}), 409, "ben");

    let flags = ["--gpus=1", "--nodelist=n1", "--job-name=<script>", "-t1h"];
    assert_eq!(page.call("when", json!({"flags": flags}))["nodes"][0]["name"], "n1");
    let [booked, again] = [(); 2].map(|()| page.call("alloc", json!({"key": "b", "flags": flags})));
    let id = booked["id"].as_u64().unwrap();
    assert_eq!((&again["id"], &booked["user"], cluster.cli.rows("list").len()), (&json!(id), &json!("ana"), 2));
    assert_eq!(page.call("why", json!({"id": bens})), cluster.cli.json(&format!("why {bens}")));
    let extended = page.call("extend", json!({"key": "c", "id": id, "until": "now+3h"}));
    assert!(extended["end"] != booked["end"] && extended["end"] == cluster.cli.show(id)["end"]);
    page.call("cancel", json!({"key": "d", "id": id}));
    cluster.cli.await_state(id, "cancelled");
    assert_eq!(page.call("history", json!({"from": booked["submitted"], "to": "now+1h"}))[0]["name"], "<script>");

    page.refuses("when", json!({"flags": ["--gpus=3", "-N1"]}), 409, "GPU");
    page.refuses("when", json!({"flags": ["--help"]}), 400, "--help");
    page.refuses("extend", json!({"key": "e", "id": bens, "until": "soon"}), 400, "until");
    page.refuses("why", json!({"id": -1}), 422, "id");
    page.refuses("why", json!({"id": 99}), 409, "no allocation 99");
}

#[test]
fn the_feed_goes_on_across_a_failover() {
    let mut cluster = Cluster::start(3, &fleet(1, 2));
    let before = cluster.cli.id("alloc --gpus 1 --timeout 60");
    let page = Page::open(&cluster.cli, "ui");
    let mut lines = page.send("GET /api/feed", &[], &Value::Null).body.lines();
    let mut await_message = |what, is_it: &dyn Fn(&Value) -> bool| {
        wait_for(what, || Some(serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap()).filter(is_it));
    };
    let names = |id: u64| {
        move |message: &Value| message["allocations"].as_array().is_some_and(|all| all.iter().any(|it| it["id"] == id))
    };
    await_message("it lists what there is", &names(before));

    let leader = cluster.leader();
    cluster.controllers[leader].kill();
    let after = cluster.cli.id("alloc --gpus 1 --timeout 60");
    await_message("it tells of the new one", &names(after));
    let old = cluster.address(leader);
    await_message("it names a new leader", &|message| {
        message["status"]["leader"].as_str().is_some_and(|new| new != old)
    });
}
