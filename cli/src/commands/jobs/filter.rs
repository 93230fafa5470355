//! The flags that pick allocations for `list`, `watch` and `cancel`.

use berth_cli_common::connection::target::{self, parse};
use berth_cli_common::failure::{Context, Result};
use berth_cli_common::text::{enum_name, joined, or_empty};
use berth_client::Client;
use berth_formats::time::parse_time;
use berth_ledger::{DependencyTarget, JobName, Label, NodeName, UserName};
use berth_proto::{convert, v1};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, value_parser};
use jiff::ZonedDateTime;

#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterFlags {
    /// Only these allocations
    #[arg(value_name = "ID", value_delimiter = ',', value_parser = parse, help_heading = None)]
    ids: Vec<DependencyTarget>,
    /// Only this user's
    #[arg(short, long)]
    user: Option<UserName>,
    /// Only those charged to this account
    #[arg(short = 'A', long)]
    account: Option<Label>,
    /// Only this array and its tasks
    #[arg(long, value_name = "ID", value_parser = value_parser!(u64).range(1..))]
    array: Option<u64>,
    /// Only jobs inside this reservation
    #[arg(long = "in", value_name = "ID", value_parser = value_parser!(u64).range(1..))]
    within: Option<u64>,
    /// Only those in any of these states, such as booked,running
    #[arg(long, value_name = "STATE,...", value_delimiter = ',', value_parser = parse_state)]
    state: Vec<v1::State>,
    /// Only those with this name
    #[arg(long)]
    name: Option<JobName>,
    /// Only those on this node
    #[arg(long)]
    node: Option<NodeName>,
    /// Only those on this GPU: a UUID, or node:index
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    gpu: Option<String>,
    /// Only those whose window ends after this time
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// Only those whose window starts before this time
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
}

impl FilterFlags {
    /// Returns the filter, and separately any array tasks such as `7_3`, whose ids only the cluster knows.
    pub fn resolve(self) -> Result<(v1::Filter, Vec<DependencyTarget>)> {
        let now = ZonedDateTime::now();
        let time = |flag, text: Option<String>| {
            text.map(|text| parse_time(&text, &now).map(convert::timestamp)).transpose().malformed(flag)
        };
        let (tasks, whole): (Vec<_>, Vec<_>) = self.ids.into_iter().partition(|target| target.index.is_some());
        let filter = v1::Filter {
            ids: whole.into_iter().map(|target| target.id.0).collect(),
            account: or_empty(self.account),
            array: self.array.unwrap_or(0),
            within: self.within.unwrap_or(0),
            user: or_empty(self.user),
            states: self.state.into_iter().map(Into::into).collect(),
            node: or_empty(self.node),
            gpu: self.gpu.unwrap_or_default(),
            from: time("--from", self.from)?,
            to: time("--to", self.to)?,
            name: or_empty(self.name),
            ..Default::default()
        };
        Ok((filter, tasks))
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the states are {}", joined(all_states().map(state_name), ", "))]
struct InvalidState;

fn all_states() -> impl Iterator<Item = v1::State> {
    // The number 0 is the unspecified state.
    (1..).map_while(|number| v1::State::try_from(number).ok())
}

fn state_name(state: v1::State) -> String {
    enum_name(state.as_str_name())
}

fn parse_state(text: &str) -> Result<v1::State, InvalidState> {
    all_states().find(|&state| state_name(state).eq_ignore_ascii_case(text)).ok_or(InvalidState)
}

pub async fn with_tasks(client: &Client, mut filter: v1::Filter, tasks: Vec<DependencyTarget>) -> Result<v1::Filter> {
    for task in tasks {
        filter.ids.push(target::get(client, task, false).await?.id);
    }
    Ok(filter)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_is_read_in_either_case_and_a_wrong_one_lists_them() {
        assert_eq!((parse_state("Booked"), parse_state("node_fail")), (Ok(v1::State::Booked), Ok(v1::State::NodeFail)));
        assert!(parse_state("unspecified").unwrap_err().to_string().starts_with("the states are queued, booked, "));
    }
}
