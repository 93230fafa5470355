//! The flags that pick allocations for `list`, `watch` and `cancel`.

use berth_formats::time::parse_time;
use berth_ledger::{JobName, NodeName, UserName};
use berth_proto::{convert, v1};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use jiff::ZonedDateTime;

use crate::failure::{Context, Result};
use crate::render::{joined, optional, word};

#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterFlags {
    /// Only these allocations
    #[arg(value_name = "ID", value_delimiter = ',', help_heading = None)]
    ids: Vec<u64>,
    /// Only this user's
    #[arg(short, long)]
    user: Option<UserName>,
    /// Only those in any of these states, such as booked,running
    #[arg(long, value_name = "STATE,...", value_delimiter = ',', value_parser = state)]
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
    pub fn resolve(self) -> Result<v1::Filter> {
        let now = ZonedDateTime::now();
        let time = |flag, text: Option<String>| {
            text.map(|text| parse_time(&text, &now).map(convert::timestamp)).transpose().malformed(flag)
        };
        Ok(v1::Filter {
            ids: self.ids,
            user: optional(self.user),
            states: self.state.into_iter().map(Into::into).collect(),
            node: optional(self.node),
            gpu: self.gpu.unwrap_or_default(),
            from: time("--from", self.from)?,
            to: time("--to", self.to)?,
            name: optional(self.name),
        })
    }
}

fn state(text: &str) -> Result<v1::State, String> {
    let states = || (1..).map_while(|number| v1::State::try_from(number).ok());
    let name = |state: v1::State| word(state.as_str_name());
    states()
        .find(|&state| name(state).eq_ignore_ascii_case(text))
        .ok_or_else(|| format!("the states are {}", joined(states().map(name), ", ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_is_read_in_either_case_and_a_wrong_one_lists_them() {
        assert_eq!((state("Booked"), state("node_fail")), (Ok(v1::State::Booked), Ok(v1::State::NodeFail)));
        assert!(state("unspecified").unwrap_err().starts_with("the states are queued, booked, "));
    }
}
