//! Turns a filter into the ids that may match it, by walking one index for each of its conditions side by side.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;

use berth_ledger::{AllocationId, Ledger, Window};
use berth_proto::v1;

use super::filter::Filter;
use crate::state::index::{Term, ended};
use crate::state::{State, Tables};

/// An index that is not in order of id is read whole, and sorted. One that has more entries than this for the filter
/// is not used.
const MAX_SORTED_IDS: usize = 50_000;

const FEW_STEPS: usize = 50;

/// Gives its lowest id that is not below the one that it is given. It is never asked to go back.
type Source<'a> = Box<dyn FnMut(AllocationId) -> io::Result<Option<AllocationId>> + 'a>;

pub(super) enum Step {
    /// Every index has this id.
    Found(AllocationId),
    /// Nothing below this id matches.
    Skipped(AllocationId),
    End,
}

pub(super) struct Candidates<'a>(Vec<Source<'a>>);

impl<'a> Candidates<'a> {
    pub fn new<T: Tables>(state: &'a State, tables: &'a T, filter: &Filter, with_ended: bool) -> io::Result<Self> {
        if !filter.ids.is_empty() {
            return Ok(Self(vec![listed(filter.ids.clone())]));
        }
        let (ledger, is_indexed) = (&state.ledger, state.is_history_indexed());
        let live = move |terms: &[Term]| {
            let source = |&term| -> Source<'a> { Box::new(move |first| Ok(state.live_index.seek(term, first))) };
            Vec::from_iter(terms.iter().map(source))
        };
        let all_live =
            move || -> Source<'a> { Box::new(move |first| Ok(ledger.allocations_from(first).next().map(|it| it.id))) };
        let all_ended = move || Vec::from_iter(with_ended.then(|| stored(tables, None)));
        let ended_with = |terms: &[Term]| match with_ended && is_indexed {
            true => Vec::from_iter(terms.iter().map(|&term| stored(tables, Some(term)))),
            false => all_ended(),
        };
        let listed_or_all_ended = move |ids: Option<Vec<_>>| ids.map_or_else(all_ended, |ids| vec![listed(ids)]);

        let mut conditions = Vec::new();
        for terms in filter.conditions() {
            let array = Vec::from_iter(filter.array.filter(|&id| with_ended || ledger.allocation(id).is_some()));
            conditions.push(any([live(&terms), ended_with(&terms), vec![listed(array)]]));
        }
        if let Some(terms) = filter.device_condition() {
            // A job that is being released no longer holds all of its nodes.
            let releasing = live(&[Term::state(v1::State::Releasing)]);
            conditions.push(any([vec![listed(holders(ledger, filter))], releasing, ended_with(&terms)]));
        }
        // The indexes by time must be read whole, which is a waste if the other conditions leave only a few.
        let steps_without = if conditions.is_empty() { 0 } else { FEW_STEPS };
        if let Some(period) = filter.during {
            conditions.push(deferred(steps_without, move || {
                let ids = (with_ended && is_indexed).then(|| few(ended::during(tables, period))).transpose()?.flatten();
                let booked = booked_before(ledger, period)
                    .map_or_else(|| live(&[Term::state(v1::State::Booked)]), |ids| vec![listed(ids)]);
                let started = live(&[v1::State::Running, v1::State::Releasing].map(Term::state));
                Ok(any([booked, started, listed_or_all_ended(ids)]))
            }));
        }
        if let Some(time) = filter.live_since.filter(|_| with_ended) {
            conditions.push(deferred(steps_without, move || {
                let ids = few(ended::since(tables, time).map(|id| id.map(Some)))?;
                Ok(any([vec![all_live()], listed_or_all_ended(ids)]))
            }));
        }
        if conditions.is_empty() {
            conditions.push(any([vec![all_live()], all_ended()]));
        }
        Ok(Self(conditions))
    }

    /// Asks each index once, for the ids from `first` on.
    pub fn step(&mut self, first: AllocationId) -> io::Result<Step> {
        let (mut bound, mut all_agree) = (first, true);
        for (position, source) in self.0.iter_mut().enumerate() {
            let Some(id) = source(bound)? else { return Ok(Step::End) };
            all_agree &= position == 0 || id == bound;
            bound = id;
        }
        Ok(if all_agree { Step::Found(bound) } else { Step::Skipped(bound) })
    }
}

/// The live allocations that hold part of the filter's nodes, or of its GPU's.
fn holders(ledger: &Ledger, filter: &Filter) -> Vec<AllocationId> {
    let nodes = match &filter.gpu {
        Some(gpu) => Vec::from_iter(ledger.fleet().nodes_with_gpu(gpu)),
        None => Vec::from_iter(&filter.nodes),
    };
    nodes.into_iter().flat_map(|node| ledger.holders(node)).map(|holder| holder.id).collect()
}

fn booked_before(ledger: &Ledger, period: Window) -> Option<Vec<AllocationId>> {
    let before_its_end = ledger.booked_by_start().iter().take_while(|(start, _)| *start < period.end);
    let ids = Vec::from_iter(before_its_end.take(MAX_SORTED_IDS + 1).map(|&(_, id)| id));
    (ids.len() <= MAX_SORTED_IDS).then_some(ids)
}

/// The ids among an index's entries, unless it has too many entries.
fn few(entries: impl Iterator<Item = io::Result<Option<AllocationId>>>) -> io::Result<Option<Vec<AllocationId>>> {
    let entries = entries.take(MAX_SORTED_IDS + 1).collect::<io::Result<Vec<_>>>()?;
    Ok((entries.len() <= MAX_SORTED_IDS).then(|| entries.into_iter().flatten().collect()))
}

fn listed<'a>(mut ids: Vec<AllocationId>) -> Source<'a> {
    ids.sort_unstable();
    Box::new(move |first| Ok(ids.get(ids.partition_point(|&id| id < first)).copied()))
}

/// Lets every id pass the first `steps` times, and only then opens its source.
fn deferred<'a>(mut steps: usize, open: impl Fn() -> io::Result<Source<'a>> + 'a) -> Source<'a> {
    let mut opened: Option<Source> = None;
    Box::new(move |first| match &mut opened {
        Some(source) => source(first),
        None if steps == 0 => opened.insert(open()?)(first),
        None => {
            steps -= 1;
            Ok(Some(first))
        }
    })
}

/// Stepping on is much cheaper than seeking, so it tries that first.
fn stored<T: Tables>(tables: &T, term: Option<Term>) -> Source<'_> {
    let mut open = None;
    Box::new(move |first| {
        let next = open.as_mut().map(|ids| Iterator::next(ids).transpose()).transpose()?;
        match next {
            Some(next) if next.is_none_or(|id| id >= first) => Ok(next),
            _ => open.insert(ended::with_term(tables, term, first)).next().transpose(),
        }
    })
}

/// The union of the sources. Each is asked again only once its last answer has been passed.
fn any<'a, const N: usize>(sources: [Vec<Source<'a>>; N]) -> Source<'a> {
    let mut sources = Vec::from_iter(sources.into_iter().flatten());
    let mut answers = BinaryHeap::from_iter((0..sources.len()).map(|position| Reverse((None, position))));
    Box::new(move |first| {
        while let Some(&Reverse((answer, position))) = answers.peek() {
            if answer >= Some(first) {
                return Ok(answer);
            }
            answers.pop();
            answers.extend(sources[position](first)?.map(|id| Reverse((Some(id), position))));
        }
        Ok(None)
    })
}
