//! `docs/reference/alerts.md` is written by hand, and must agree with the rules that are shipped.

use crate::manual::Page;

const RULES: &str = include_str!("../../../../deploy/monitoring/alerts.yml");

#[test]
fn the_page_lists_every_alert_with_its_severity() {
    let page = Page::read("docs/reference/alerts.md").text;
    let rules = Vec::from_iter(RULES.split("- alert: ").skip(1));
    for rule in &rules {
        let name = rule.lines().next().unwrap();
        let severity = rule.split_once("severity: ").unwrap().1.split_whitespace().next().unwrap();
        let row = format!("| `{name}` | {severity} |");
        assert!(page.contains(&row), "the page needs a row that begins {row}");
    }
    assert_eq!(page.matches("\n| `Berth").count(), rules.len());
}
