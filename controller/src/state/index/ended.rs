//! The rows that index the history. They are written when an allocation ends, so a booking pays for none.
//!
//! Each key is a prefix and then the allocation's id. The allocation's row in `ENDED_BY_TIME` lists those prefixes, so
//! its index rows can be deleted without reading its record, whichever release wrote them.

use std::io;

use berth_ledger::{AllocationId, AllocationRecord, Span, Time, Window};

use super::terms::Term;
use crate::state::keys;
use crate::state::tables::{Row, RowChange, Tables};

/// Windows are kept by their length, in classes of up to 1 s, 4 s, 16 s and so on, and then by their end. A search
/// thus knows how late a window can end and still have begun in its period.
const LAST_CLASS: u8 = 16;

fn longest_in(class: u8) -> Span {
    Span::from_secs(1 << (2 * class))
}

fn time_bytes(time: Time) -> [u8; 8] {
    time.millis().max(0).to_be_bytes()
}

fn term_prefix(term: Term) -> Vec<u8> {
    [keys::ENDED_BY_TERM, &term.0.to_be_bytes()].concat()
}

fn window_prefix(class: u8, end: Time) -> Vec<u8> {
    [keys::ENDED_BY_WINDOW, &[class], &time_bytes(end)].concat()
}

fn key(prefix: &[u8], id: AllocationId) -> Vec<u8> {
    [prefix, &id.0.to_be_bytes()].concat()
}

/// Adds the allocation's index rows, and its row in `ENDED_BY_TIME`.
pub fn add(ended: &AllocationRecord, at: Time, rows: &mut Vec<RowChange>) {
    let by_window = ended.visible_window().map(|window| {
        let class = (0..LAST_CLASS).find(|&class| window.length() <= longest_in(class)).unwrap_or(LAST_CLASS);
        (window_prefix(class, window.end), time_bytes(window.start).to_vec())
    });
    let mut prefixes = Vec::new();
    for (prefix, value) in Term::all_of(ended).into_iter().map(|term| (term_prefix(term), Vec::new())).chain(by_window)
    {
        rows.push((key(&prefix, ended.id), Some(value)));
        prefixes.push(prefix.len() as u8);
        prefixes.extend(prefix);
    }
    rows.push((keys::ended_by_time(at, ended.id), Some(prefixes)));
}

/// Deletes the index rows that a value of `ENDED_BY_TIME` lists.
pub fn remove_listed(id: AllocationId, mut prefixes: &[u8], rows: &mut Vec<RowChange>) {
    while let Some((prefix, rest)) = prefixes.split_first().and_then(|(&size, rest)| rest.split_at_checked(size.into()))
    {
        rows.push((key(prefix, id), None));
        prefixes = rest;
    }
}

/// Deletes all that [`add`] wrote, for an allocation that leaves the history. `rows` are this proposal's so far.
pub fn remove(id: AllocationId, at: Time, tables: &impl Tables, rows: &mut Vec<RowChange>) -> io::Result<()> {
    let listing = keys::ended_by_time(at, id);
    let prefixes = match tables.get(&listing)? {
        None => rows.iter().rfind(|(key, _)| *key == listing).and_then(|(_, value)| value.clone()),
        stored => stored,
    };
    remove_listed(id, &prefixes.unwrap_or_default(), rows);
    rows.push((listing, None));
    Ok(())
}

fn id_of((key, _): &Row) -> AllocationId {
    keys::last_id(key).unwrap_or(AllocationId(0))
}

/// The ended allocations from `first` on that have a term, or with `None` all of them, in order of id.
pub fn with_term<T: Tables>(
    tables: &T,
    term: Option<Term>,
    first: AllocationId,
) -> impl Iterator<Item = io::Result<AllocationId>> + use<'_, T> {
    let prefix = term.map_or(keys::ENDED.to_vec(), term_prefix);
    tables.scan_before(&key(&prefix, first), &key(&prefix, AllocationId(u64::MAX))).map(|row| Ok(id_of(&row?)))
}

/// The allocations that ended at or after a time, in no order.
pub fn since(tables: &impl Tables, time: Time) -> impl Iterator<Item = io::Result<AllocationId>> {
    tables.scan(&keys::ended_by_time(time, AllocationId(0))).map(|row| Ok(id_of(&row?)))
}

/// The ended allocations whose windows may overlap a period, in no order. Each row that is read in vain gives `None`.
pub fn during(tables: &impl Tables, period: Window) -> impl Iterator<Item = io::Result<Option<AllocationId>>> {
    let rows = (0..=LAST_CLASS).flat_map(move |class| {
        let last_end = if class == LAST_CLASS { Time::MAX } else { period.end + longest_in(class) };
        tables.scan_before(&window_prefix(class, period.start), &window_prefix(class, last_end))
    });
    rows.map(move |row| row.map(|row| (*row.1 <= time_bytes(period.end)[..]).then(|| id_of(&row))))
}
