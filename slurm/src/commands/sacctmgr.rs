//! The part of `sacctmgr` that tools use: listing the accounts that a user may charge.

use std::collections::BTreeSet;
use std::process::ExitCode;

use berth_cli_common::failure::{Context, Failure, Result};
use berth_cli_common::{call, terminal};
use berth_formats::slurm::{Column, CommandLine, Format};
use berth_proto::v1;

use crate::environment::{cluster_name, connect};
use crate::model::selection::JobSelection;
use crate::output::account_table::{ColumnHeader, TableStyle};

struct Association {
    user: String,
    account: String,
    shares: u32,
}

type Value = fn(&Association) -> String;
type Field = (&'static str, i8, Value);

const FIELDS: &[Field] = &[
    ("Account", 10, |row| row.account.clone()),
    ("Cluster", 10, |_| cluster_name()),
    ("Partition", 10, |_| String::new()),
    ("QOS", 20, |_| "normal".into()),
    ("Share", 9, |row| row.shares.to_string()),
    ("User", 10, |row| row.user.clone()),
];

pub async fn sacctmgr(mut options: CommandLine) -> Result<ExitCode> {
    let style = TableStyle::read(&mut options);
    options.finish(&["associations", "immediate", "quiet", "readonly"])?;
    let words = Vec::from_iter(options.operands.iter().map(String::as_str));
    let abbreviates = |word: &str, known: &str| !word.is_empty() && known.starts_with(&word.to_ascii_lowercase());
    let (subject, conditions) = match *words {
        [verb, subject, ref conditions @ ..] if abbreviates(verb, "list") || abbreviates(verb, "show") => {
            (["users", "associations", "accounts"].into_iter().find(|known| abbreviates(subject, known)), conditions)
        }
        _ => (None, &[][..]),
    };
    let subject = subject.ok_or_else(|| {
        Failure::failed("it only lists users, accounts and associations; `berth policy` shows and sets the rest")
    })?;
    let mut users = Vec::<String>::new();
    let mut accounts = Vec::<&str>::new();
    let mut format = "Cluster,Account,User,Share";
    for word in conditions.iter().filter(|word| !["where", "withassoc"].contains(&&*word.to_ascii_lowercase())) {
        let (key, value) = word.split_once('=').unwrap_or(("names", word));
        let key = if abbreviates(key, "names") { subject } else { key };
        match ["format", "users", "accounts", "clusters"].into_iter().find(|known| abbreviates(key, known)) {
            Some("format") => format = value,
            Some("users") => users.extend(value.split(',').map(str::to_owned)),
            Some("accounts") => accounts.extend(value.split(',')),
            Some(_) => {}
            None => return Err(Failure::usage(format_args!("Unknown condition: {word}"))),
        }
    }
    let field = |column: &Column| {
        let field = FIELDS.iter().find(|(name, ..)| abbreviates(&column.field, &name.to_ascii_lowercase()));
        let &(name, width, value) =
            field.ok_or_else(|| Failure::usage(format_args!("Unknown field {:?}", column.field)))?;
        Ok((ColumnHeader::new(column, name, width), value))
    };
    let columns = Format::parse_sacct_fields(format).malformed("format")?.columns;
    let (headers, values): (Vec<ColumnHeader>, Vec<Value>) = columns.iter().map(field).collect::<Result<_>>()?;

    let mut rows = associations(users).await?;
    rows.retain(|row| accounts.is_empty() || accounts.contains(&row.account.as_str()));
    terminal::print_text(&style.text(&headers, rows.iter().map(|row| values.iter().map(|value| value(row)).collect())))
}

/// If the policy defines no accounts, users may name any account, so this lists those that their jobs have named.
async fn associations(users: Vec<String>) -> Result<Vec<Association>> {
    let client = &connect()?.client;
    let policy = call!(client.cluster.get_policy(v1::GetPolicyRequest::default()))?;
    let mut found = BTreeSet::new();
    if policy.accounts.is_empty() {
        let jobs = JobSelection {
            users: users.clone(),
            ended_since: Some(0),
            includes_reservations: true,
            ..JobSelection::default()
        }
        .fetch(client)
        .await?;
        let charged = jobs.iter().filter(|job| !job.options().account.is_empty());
        found.extend(charged.map(|job| (job.options().account.clone(), job.record.user.clone(), 1)));
    }
    for (account, rules) in &policy.accounts {
        let shares = rules.entitlement.and_then(|entitlement| entitlement.shares).unwrap_or(1);
        let members = match (&*rules.users, &*users) {
            ([], []) => vec![String::new()],
            ([], asked) => asked.to_vec(),
            (listed, asked) => listed.iter().filter(|user| asked.is_empty() || asked.contains(user)).cloned().collect(),
        };
        found.extend(members.into_iter().map(|user| (account.clone(), user, shares)));
    }
    Ok(found.into_iter().map(|(account, user, shares)| Association { user, account, shares }).collect())
}
