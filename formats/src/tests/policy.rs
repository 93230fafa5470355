//! Policy files, read and written.

use berth_ledger::{Caps, Payer, Policy, Span};
use serde_json::json;

use super::refused;
use crate::fleet::{parse_policy, policy_changes, policy_text};

const EXAMPLE: &str = include_str!("../../../examples/policy.toml");

/// Every key, none at its default, as `policy_text` orders them.
const FULL: &str = r#"[policy]
unit = "node"
core_order = "block"
gpu_share = false
default_memory = "node"
match_policy = "lonodex"
handover_s = 0.25
default_limit_s = 60
max_limit_s = 600
half_life_s = 70
unused_reservation_grace_s = 80
history_s = 9000
key_lifetime_s = 3600

[policy.bounds]
bookings_per_user = 1
gpu_hours_per_user = 2
exact_windows_per_user = 3
bookings = 4
horizon_s = 5
reserved_per_user_s = 6
script_mib_per_user = 7

[policy.user_caps]
gpus = 0
gpu_hours_ahead = 7
waiting_jobs = 8

[policy.partitions.gpu]
nodes = "login,n[8-11]"
default_limit_s = 9
max_limit_s = 10
priority = -11
users = ["cy"]
accounts = ["lab"]

[policy.accounts.lab]
users = ["a.b@site", "bo"]
shares = 12
priority = 13

[policy.accounts.lab.caps]
gpus = 14

[policy.users."a.b@site"]
account = "lab"
shares = 15
priority = 16

[policy.users."a.b@site".caps]
waiting_jobs = 17
"#;

#[test]
fn a_policy_is_written_as_it_is_read() {
    assert_eq!(policy_text(&parse_policy(FULL).unwrap()), FULL);
    for policy in [Policy::default(), parse_policy(EXAMPLE).unwrap(), parse_policy("[accounts.open]").unwrap()] {
        assert_eq!(parse_policy(&policy_text(&policy)), Ok(policy));
    }
}

#[test]
fn the_example_means_what_it_says_however_it_is_saved() {
    let policy = parse_policy(EXAMPLE).unwrap();
    assert_eq!((policy.half_life, policy.bounds.horizon), (Span::from_days(14), Span::from_days(30)));
    assert_eq!(policy.sharing.partitions["train"].nodes.len(), 11);
    let bo = policy.sharing.entitlement(&Payer::User("bo".parse().unwrap()));
    assert_eq!(bo.caps, Caps { gpus: Some(48), gpu_hours_ahead: None, waiting_jobs: Some(10_000) });
    let without_header = EXAMPLE.replace("[policy]", "").replace("[policy.", "[");
    for text in [without_header, format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"))] {
        assert_eq!(parse_policy(&text).as_ref(), Ok(&policy));
    }
    assert_eq!(parse_policy("[policy.bounds]\nbookings = 1").unwrap().bounds.bookings, 1);
}

#[test]
fn a_bad_policy_is_refused_with_its_line_and_key() {
    for (text, expected) in [
        ("# nothing\n", "the file is empty"),
        ("[policy]\nhalf_life_s = 0", "line 2, column 15: policy.half_life_s: it is 0s"),
        ("[policy]\nhalf_life_s = '7d'", "line 2, column 15: policy.half_life_s: give a number of seconds"),
        ("[policy]\nhalf_life_s = nan", "give a number of seconds"),
        ("[bounds]\nhorizon_s = 1e300", "line 2, column 13: policy.bounds.horizon_s: it is"),
        ("[bounds]\nbookings = -1", "line 2, column 12: policy.bounds.bookings: cannot be negative"),
        ("[user_caps]\ngpus = 1.5", "line 2, column 8: policy.user_caps.gpus: give a whole number"),
        ("[user_caps]\ngpu = 1", "line 2, column 1: user_caps: unknown field `gpu`"),
        ("[users.ana]\nshares = 0", "line 2, column 10: policy.users.ana.shares: it must be at least 1"),
        ("[users.ana]\npriority = -9999999999", "policy.users.ana.priority: -9999999999 is too far from zero"),
        ("[users.ana]\naccount = 'x'", "line 2, column 11: policy.users.ana.account: there is no account x"),
        ("\n[users.'a b']", "line 2, column 8: policy.users: \"a b\" is not a valid user name"),
        ("[accounts.x]\nusers = ['a',\n'']", "line 3, column 1: policy.accounts.x.users: \"\" is not a valid"),
        ("[partitions.p]\naccounts = ['x']", "line 2, column 13: policy.partitions.p.accounts: there is no"),
        ("[partitions.p]\nnodes = 'n[2-1]'", "line 2, column 9: policy.partitions.p.nodes: the range"),
        ("max_limit_s = 9\n[partitions.p]\nmax_limit_s = 10", "line 3, column 15: policy.partitions.p.max_limit_s"),
        ("[partitions]\na.nodes = 'n1'\nb.nodes = 'n[1-1000000]'", "more than 1000000 nodes in all"),
    ] {
        refused(parse_policy(text), expected);
    }
}

#[test]
fn changes_name_each_key_that_is_set_altered_or_dropped() {
    let old = parse_policy("[accounts.x]\nshares = 2\ncaps.gpus = 8").unwrap();
    let new = parse_policy("handover_s = 5\n[accounts.x]\nshares = 2\nusers = ['bo']").unwrap();
    let changes = policy_changes(&old, &new).into_iter().map(|change| json!([change.key, change.from, change.to]));
    let expected =
        json!([["handover_s", 30, 5], ["accounts.x.users", null, ["bo"]], ["accounts.x.caps.gpus", 8, null]]);
    assert_eq!(serde_json::Value::from_iter(changes), expected);
    assert_eq!(policy_changes(&new, &new), []);
}
