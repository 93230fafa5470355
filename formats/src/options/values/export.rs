//! `--export`: which of the submitter's environment variables a job gets.

use std::collections::{BTreeMap, BTreeSet};

use super::error::ValueError;
use crate::text::InvalidValue;

/// The default passes every variable on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Export {
    /// The names of the submitter's variables to pass on. `None` passes all of them on.
    kept: Option<BTreeSet<String>>,
    assigned: BTreeMap<String, String>,
}

impl Export {
    /// Gives the job's environment. A value given in the flag wins over the submitter's own.
    pub fn apply(&self, own: impl IntoIterator<Item = (String, String)>) -> BTreeMap<String, String> {
        let is_kept = |name: &String| self.kept.as_ref().is_none_or(|kept| kept.contains(name));
        own.into_iter().filter(|(name, _)| is_kept(name)).chain(self.assigned.clone()).collect()
    }

    /// Takes the `NAME=value` words off the front of a command, as a shell does.
    pub fn take_assignments(&mut self, words: &mut Vec<String>, is_program: impl Fn(&str) -> bool) {
        let before_program = words.iter().take_while(|word| !is_program(word));
        let assignments = Vec::from_iter(before_program.map_while(|word| split_assignment(word)));
        let count = assignments.len();
        self.assigned.extend(assignments.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())));
        words.drain(..count);
    }

    pub(in crate::options) fn parse(text: &str) -> Result<Self, ValueError> {
        let (mut says_all, mut says_none) = (false, false);
        let (mut kept, mut assigned) = (BTreeSet::new(), BTreeMap::new());
        let items = split_items(text)?;
        for item in &items {
            if let Some((name, value)) = item.split_once('=') {
                assigned.insert(variable_name(name)?, value.to_owned());
            } else if item.eq_ignore_ascii_case("all") {
                says_all = true;
            } else if item.eq_ignore_ascii_case("none") || item.eq_ignore_ascii_case("nil") {
                says_none = true;
            } else {
                kept.insert(variable_name(item)?);
            }
        }
        if items.is_empty() || (says_none && items.len() > 1) {
            return Err(ValueError::InvalidExportList);
        }
        Ok(Self { kept: (!says_all).then_some(kept), assigned })
    }
}

/// Splits at commas. Quotes around a whole item or a whole value protect the commas inside.
fn split_items(text: &str) -> Result<Vec<String>, ValueError> {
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
        return Err(ValueError::OpenQuote);
    }
    items.push(item);
    items.retain(|item| !item.is_empty());
    Ok(items)
}

/// The name and the value, if a shell would take this word for an assignment.
pub fn split_assignment(word: &str) -> Option<(&str, &str)> {
    word.split_once('=').filter(|(name, _)| is_variable_name(name))
}

fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn variable_name(name: &str) -> Result<String, InvalidValue> {
    if !is_variable_name(name) {
        return Err(InvalidValue::new(name, "a variable's name; quote a value that has commas: A='1,2'"));
    }
    Ok(name.to_owned())
}
