//! Teaches clap the flags of the table, and remembers which were given.

use std::collections::BTreeSet;

use clap::{Arg, ArgAction, ArgMatches, Command};

use super::FlagError;
use super::table::{self, Takes, Treatment};

#[derive(Clone, Debug, Default)]
pub(super) struct Unsupported(BTreeSet<&'static str>);

impl Unsupported {
    pub(super) fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub(super) fn check(&self) -> Result<(), FlagError> {
        match self.given(Treatment::Refused).next() {
            Some((flag, reason)) => Err(FlagError::Refused { flag, reason: reason.to_owned() }),
            None => Ok(()),
        }
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        self.given(Treatment::Ignored).map(|(flag, reason)| format!("--{flag} is ignored: {reason}")).collect()
    }

    fn given(&self, wanted: Treatment) -> impl Iterator<Item = (&'static str, &'static str)> {
        table::flags()
            .filter(move |(flag, treatment, _)| *treatment == wanted && self.0.contains(flag.long))
            .map(|(flag, _, reason)| (flag.long, reason))
    }
}

impl clap::Args for Unsupported {
    fn augment_args(command: Command) -> Command {
        command.args(table::flags().map(|(flag, ..)| {
            let arg = Arg::new(flag.long).long(flag.long).short(flag.short).hide(true).action(ArgAction::Append);
            match flag.takes {
                Takes::Nothing => arg.num_args(0).default_missing_value(""),
                Takes::Value => arg.value_name("VALUE").allow_negative_numbers(true),
                Takes::OptionalValue => arg.num_args(0..=1).require_equals(true),
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Unsupported {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |id: &clap::Id| table::flags().map(|(flag, ..)| flag.long).find(|long| id == long);
        Ok(Self(matches.ids().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}
