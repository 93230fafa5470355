//! Teaches clap the flags of the table, and remembers which were given.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use clap::{Arg, ArgAction, ArgMatches, Command};

use super::FlagError;
use crate::slurm::{Flag, Takes, Treatment, table};

static FLAGS: LazyLock<Vec<Flag>> = LazyLock::new(|| table::flags(table::BERTH).collect());

#[derive(Clone, Debug, Default)]
pub(super) struct Unsupported(BTreeSet<&'static str>);

impl Unsupported {
    pub(super) fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub(super) fn check(&self) -> Result<(), FlagError> {
        self.given().try_for_each(|flag| match flag.treatment {
            Treatment::Refused(reason) => Err(FlagError::Refused { flag: flag.long(), reason: reason.to_owned() }),
            _ => Ok(()),
        })
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let warning = |flag: &Flag| match flag.treatment {
            Treatment::Ignored(reason) => Some(format!("--{} is ignored: {reason}", flag.long())),
            _ => None,
        };
        self.given().filter_map(warning).collect()
    }

    fn given(&self) -> impl Iterator<Item = &'static Flag> {
        FLAGS.iter().filter(|flag| self.0.contains(flag.long()))
    }
}

impl clap::Args for Unsupported {
    fn augment_args(command: Command) -> Command {
        command.args(FLAGS.iter().map(|flag| {
            let arg = Arg::new(flag.long()).long(flag.long()).aliases(flag.names().skip(1));
            let arg = arg.short(flag.short).hide(true).action(ArgAction::Append);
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
        let given = |id: &clap::Id| FLAGS.iter().map(Flag::long).find(|long| id == long);
        Ok(Self(matches.ids().filter_map(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}
