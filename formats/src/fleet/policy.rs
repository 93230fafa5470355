//! The `[policy]` table.

use berth_ledger::{CoreOrder, DefaultMemory, MatchPolicy, Policy, Span, Unit};
use serde::Deserialize;
use serde::de::IgnoredAny;
use toml::Spanned;

use crate::settings::{Document, TomlError};
use crate::text::quoted;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [policy] table")]
pub(super) struct PolicyTable {
    unit: Option<Spanned<String>>,
    core_order: Option<Spanned<String>>,
    gpu_share: Option<bool>,
    default_memory: Option<Spanned<String>>,
    match_policy: Option<Spanned<String>>,
    handover_s: Option<Spanned<i64>>,
    default_limit_s: Option<Spanned<i64>>,
    max_limit_s: Option<Spanned<i64>>,
}

const UNITS: &[(&str, Unit)] =
    &[("cpu", Unit::Cpu), ("core", Unit::Core), ("socket", Unit::Socket), ("node", Unit::Node)];
const CORE_ORDERS: &[(&str, CoreOrder)] = &[("cyclic", CoreOrder::Cyclic), ("block", CoreOrder::Block)];
const MEMORIES: &[(&str, DefaultMemory)] = &[("share", DefaultMemory::Share), ("node", DefaultMemory::Node)];

/// A fleet file will do: its other tables are passed over.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WithHeader {
    policy: Spanned<PolicyTable>,
    #[serde(rename = "nodes")]
    _nodes: Option<IgnoredAny>,
    #[serde(rename = "pools")]
    _pools: Option<IgnoredAny>,
}

/// The table by itself, with or without its header.
pub fn parse_policy(text: &str) -> Result<Policy, TomlError> {
    let document = Document::new(text);
    match document.parse::<toml::Table>()?.contains_key("policy") {
        true => read(document, &document.parse::<WithHeader>()?.policy),
        false => read(document, &Spanned::new(0..0, document.parse()?)),
    }
}

pub(super) fn read(document: Document, spanned: &Spanned<PolicyTable>) -> Result<Policy, TomlError> {
    let (table, usual) = (spanned.get_ref(), Policy::default());
    let seconds = |key, value| {
        let not_negative = |count: &i64| u64::try_from(*count).map(Span::from_secs).map_err(|_| "cannot be negative");
        document.read_optional(key, value, not_negative)
    };
    let max_limit = seconds("policy.max_limit_s", &table.max_limit_s)?.unwrap_or(usual.max_limit);
    let policy = Policy {
        unit: document.read_optional("policy.unit", &table.unit, one_of(UNITS))?.unwrap_or(usual.unit),
        core_order: document
            .read_optional("policy.core_order", &table.core_order, one_of(CORE_ORDERS))?
            .unwrap_or(usual.core_order),
        gpu_share: table.gpu_share.unwrap_or(usual.gpu_share),
        default_memory: document
            .read_optional("policy.default_memory", &table.default_memory, one_of(MEMORIES))?
            .unwrap_or(usual.default_memory),
        match_policy: document
            .read_optional("policy.match_policy", &table.match_policy, one_of(&MatchPolicy::NAMED))?
            .unwrap_or(usual.match_policy),
        handover: seconds("policy.handover_s", &table.handover_s)?.unwrap_or(usual.handover),
        default_limit: seconds("policy.default_limit_s", &table.default_limit_s)?
            .unwrap_or(usual.default_limit.min(max_limit)),
        max_limit,
        ..usual
    };
    policy.validate().map_err(|error| {
        let value = match error.key.as_str() {
            "handover_s" => table.handover_s.as_ref(),
            "default_limit_s" => table.default_limit_s.as_ref(),
            "max_limit_s" => table.max_limit_s.as_ref(),
            _ => None,
        };
        document.error(value.map_or(spanned.span(), Spanned::span).start, "policy", error)
    })?;
    Ok(policy)
}

fn one_of<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&String) -> Result<T, String> {
    move |text| {
        choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|(_, choice)| *choice).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            format!("{} is not one of {}", quoted(text), words.join(", "))
        })
    }
}
