//! `--export`: which of the submitter's environment variables a job gets.

use std::collections::{BTreeMap, BTreeSet};

use crate::text::quoted;

/// The default passes everything on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Export {
    /// `None` keeps all.
    kept: Option<BTreeSet<String>>,
    assigned: BTreeMap<String, String>,
}

impl Export {
    /// A value given in the flag wins over the submitter's own.
    pub fn apply(&self, own: impl IntoIterator<Item = (String, String)>) -> BTreeMap<String, String> {
        let is_kept = |name: &String| self.kept.as_ref().is_none_or(|kept| kept.contains(name));
        own.into_iter().filter(|(name, _)| is_kept(name)).chain(self.assigned.clone()).collect()
    }

    /// Takes the `NAME=value` words off the front of a command, as a shell does.
    pub fn take_assignments(&mut self, words: &mut Vec<String>, is_program: impl Fn(&str) -> bool) {
        let found =
            Vec::from_iter(words.iter().take_while(|word| !is_program(word)).map_while(|word| split_assignment(word)));
        let count = found.len();
        self.assigned.extend(found.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())));
        words.drain(..count);
    }

    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let (mut all, mut none) = (false, false);
        let (mut kept, mut assigned) = (BTreeSet::new(), BTreeMap::new());
        let items = items(text)?;
        for item in &items {
            match item.split_once('=') {
                Some((name, value)) => drop(assigned.insert(variable(name)?, value.to_owned())),
                None if item.eq_ignore_ascii_case("all") => all = true,
                None if item.eq_ignore_ascii_case("none") || item.eq_ignore_ascii_case("nil") => none = true,
                None => drop(kept.insert(variable(item)?)),
            }
        }
        if items.is_empty() || none && items.len() > 1 {
            return Err("give NONE or NIL alone, or a list of ALL, NAME and NAME=value".into());
        }
        Ok(Self { kept: (!all).then_some(kept), assigned })
    }
}

/// Splits at commas. Quotes around a whole item or a whole value protect the commas inside.
fn items(text: &str) -> Result<Vec<String>, String> {
    let (mut items, mut item, mut quote) = (Vec::new(), String::new(), None);
    for c in text.chars() {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (None, '"' | '\'') if item.is_empty() || item.ends_with('=') => quote = Some(c),
            (None, ',') => items.push(std::mem::take(&mut item)),
            _ => item.push(c),
        }
    }
    if quote.is_some() {
        return Err("a quote is not closed".into());
    }
    items.push(item);
    items.retain(|item| !item.is_empty());
    Ok(items)
}

/// The name and the value, if a shell would take this word for an assignment.
pub fn split_assignment(word: &str) -> Option<(&str, &str)> {
    word.split_once('=').filter(|(name, _)| is_name(name))
}

fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn variable(name: &str) -> Result<String, String> {
    match is_name(name) {
        true => Ok(name.to_owned()),
        false => Err(format!("{} is not a variable's name; quote a value that has commas: A='1,2'", quoted(name))),
    }
}
