//! `docs/reference/metrics.md`, from what real daemons serve. The cluster that serves it is in `monitoring.rs`.

use std::collections::{BTreeMap, BTreeSet};

use super::table::{prose, table};

/// The text that one daemon of each kind serves at `/metrics`.
pub struct Scrapes {
    pub leader: String,
    pub follower: String,
    pub agent: String,
}

/// The cells of a table's row for each metric in a scrape, by name.
type Rows = BTreeMap<String, [String; 4]>;

/// Reads the OpenMetrics format, in which a metric has a `# HELP` line, a `# TYPE` line, and then its series.
fn rows(scrape: &str) -> Rows {
    let row = |metric: &str| {
        let mut lines = metric.lines();
        let (name, help) = lines.next().unwrap().split_once(' ').unwrap();
        let (_, kind) = lines.next().unwrap().rsplit_once(' ').unwrap();
        let name = if kind == "counter" { format!("{name}_total") } else { name.to_owned() };
        let labels = BTreeSet::from_iter(lines.flat_map(label_names));
        // Every histogram has `le`, for its buckets.
        let labels = Vec::from_iter(labels.iter().filter(|&&label| label != "le").map(|label| format!("`{label}`")));
        (name.clone(), [format!("`{name}`"), kind.to_owned(), labels.join(", "), prose(help)])
    };
    scrape.split("# HELP ").skip(1).map(row).collect()
}

/// From a line such as `berth_gpus{type="h100",state="free"} 2`.
fn label_names(series: &str) -> impl Iterator<Item = &str> {
    series.split(['{', ',']).filter_map(|pair| Some(pair.split_once("=\"")?.0))
}

/// The generated part of the page.
pub fn render(scrapes: &Scrapes) -> String {
    let [leader, follower, agent] = [&scrapes.leader, &scrapes.follower, &scrapes.agent].map(|scrape| rows(scrape));
    let section = |title: &str, rows: &Rows, keep: &dyn Fn(&String) -> bool| {
        let kept = rows.iter().filter(|(name, _)| keep(name)).map(|(_, row)| row.clone());
        format!("## {title}\n\n{}\n", table(["Name", "Type", "Labels", "Meaning"], kept))
    };
    [
        section("From every controller and agent", &agent, &|name| follower.contains_key(name)),
        section("From every controller", &follower, &|name| !agent.contains_key(name)),
        section("From the leader only", &leader, &|name| !follower.contains_key(name)),
        section("From every agent", &agent, &|name| !follower.contains_key(name)),
    ]
    .concat()
}
