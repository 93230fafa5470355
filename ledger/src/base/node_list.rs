//! Lists and sets of node names, kept as ranges so that `gpu[1-100000]` costs no more than a few names.
//!
//! A name is split into a pattern and a number: `r07n12` is `r##n##` and 712. Names of one pattern whose numbers rise
//! in equal steps make a range, so it does not matter which of a name's numbers is the one that counts up.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use super::names::{InvalidName, Name, NodeName};
use crate::work::{self, Work};

/// As many as always fit in a `u64`. Any earlier digits of a name stay in its pattern.
const MAX_DIGITS: usize = 18;
const DIGIT: u8 = b'#';

/// The bytes of a name's pattern, and its number.
fn split(name: &str) -> (impl Iterator<Item = u8> + Clone, u64) {
    let digits = name.bytes().enumerate().rev().filter(|(_, byte)| byte.is_ascii_digit());
    let start = digits.take(MAX_DIGITS).last().map_or(0, |(at, _)| at);
    let (kept, rest) = name.as_bytes().split_at(start);
    let number =
        rest.iter().filter(|byte| byte.is_ascii_digit()).fold(0, |sum, byte| sum * 10 + u64::from(byte - b'0'));
    (kept.iter().copied().chain(rest.iter().map(|&byte| if byte.is_ascii_digit() { DIGIT } else { byte })), number)
}

fn fill_in(pattern: &str, mut number: u64) -> String {
    let mut name = pattern.as_bytes().to_vec();
    for byte in name.iter_mut().rev().filter(|byte| **byte == DIGIT) {
        *byte = b'0' + (number % 10) as u8;
        number /= 10;
    }
    String::from_utf8(name).expect("only ASCII was replaced")
}

/// One name, in its two parts.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Member<P> {
    pattern: P,
    number: u64,
}

impl<P: AsRef<str>> Member<P> {
    fn name(&self) -> NodeName {
        NodeName::from_stored(&fill_in(self.pattern.as_ref(), self.number)).expect("a range's names are all valid")
    }
}

/// Splits names, and lets neighbours share a pattern.
fn members(names: impl IntoIterator<Item = NodeName>) -> impl Iterator<Item = Member<Arc<str>>> {
    names.into_iter().scan(Arc::<str>::from(""), |previous, name| {
        let (pattern, number) = split(name.as_str());
        if !pattern.clone().eq(previous.bytes()) {
            *previous = String::from_iter(pattern.map(char::from)).into();
        }
        Some(Member { pattern: previous.clone(), number })
    })
}

/// `count` names of one pattern, with numbers from `first` on that are `step` apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NameRange {
    pattern: Arc<str>,
    first: u64,
    step: u64,
    count: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidNameRange {
    #[error("a range needs at least one name, and a '#' in its pattern for each digit of its numbers")]
    Numbers,
    #[error("a pattern must have '#' in place of all of a name's digits, or of its last {MAX_DIGITS}")]
    Pattern,
    #[error("the ranges of a set must be in order of pattern and number, and must not overlap")]
    Order,
    #[error(transparent)]
    Name(#[from] InvalidName),
}

impl NameRange {
    /// The pattern of a range that has only one name may be that name.
    pub fn new(pattern: &str, first: u64, step: u64, count: u32) -> Result<Self, InvalidNameRange> {
        let digits = pattern.bytes().filter(|&byte| byte == DIGIT).count().min(MAX_DIGITS);
        let last = count.checked_sub(1).and_then(|steps| step.checked_mul(steps.into())?.checked_add(first));
        let last = last.filter(|&last| last < 10_u64.pow(digits as u32)).ok_or(InvalidNameRange::Numbers)?;
        let name = NodeName::from_stored(&fill_in(pattern, first))?;
        let (own_pattern, number) = split(name.as_str());
        let own_pattern = String::from_iter(own_pattern.map(char::from));
        if first < last && own_pattern != pattern {
            return Err(InvalidNameRange::Pattern);
        }
        Ok(Self { pattern: own_pattern.into(), first: number, step: if first < last { step } else { 0 }, count })
    }

    /// The arguments of [`new`](Self::new), in their shortest form.
    pub fn parts(&self) -> (String, u64, u64, u32) {
        match self.step {
            0 => (fill_in(&self.pattern, self.first), 0, 0, self.count),
            step => (self.pattern.to_string(), self.first, step, self.count),
        }
    }

    fn member(&self, position: u32) -> Member<&Arc<str>> {
        Member { pattern: &self.pattern, number: self.first + self.step * u64::from(position) }
    }

    fn last(&self) -> Member<&Arc<str>> {
        self.member(self.count - 1)
    }

    fn has_number(&self, number: u64) -> bool {
        (self.first..=self.last().number).contains(&number) && (number - self.first).is_multiple_of(self.step.max(1))
    }

    /// Adds `next` if it continues the range.
    fn try_push(&mut self, next: &Member<Arc<str>>) -> bool {
        let step = next.number.checked_sub(self.last().number);
        let step = step.filter(|&step| self.pattern == next.pattern && (self.count == 1 || step == self.step));
        step.map(|step| (self.step, self.count) = (step, self.count + 1)).is_some()
    }
}

/// Names in a given order, which may repeat. Copies share their ranges, and compare in constant time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeList(Option<Arc<Ranges>>);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Ranges {
    len: usize,
    /// Tells two long lists apart at once. So the order of lists means nothing, and only serves to look one up.
    hash: u64,
    bytes: usize,
    ranges: Box<[NameRange]>,
}

impl NodeList {
    pub fn from_ranges(ranges: Vec<NameRange>) -> Self {
        Self((!ranges.is_empty()).then(|| {
            let len = ranges.iter().map(|range| range.count as usize).fold(0, usize::saturating_add);
            let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&ranges);
            let bytes = ranges.iter().map(|range| size_of::<NameRange>() + range.pattern.len()).sum();
            Arc::new(Ranges { len, hash, bytes, ranges: ranges.into() })
        }))
    }

    fn from_members(members: impl IntoIterator<Item = Member<Arc<str>>>) -> Self {
        let mut ranges: Vec<NameRange> = Vec::new();
        for member in members {
            if !ranges.last_mut().is_some_and(|range| range.try_push(&member)) {
                ranges.push(NameRange { pattern: member.pattern, first: member.number, step: 0, count: 1 });
            }
        }
        Self::from_ranges(ranges)
    }

    pub fn ranges(&self) -> &[NameRange] {
        self.0.as_ref().map_or(&[], |shared| &shared.ranges)
    }

    pub fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |shared| shared.len)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Roughly how much memory it takes.
    pub(crate) fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |shared| shared.bytes)
    }

    fn members(&self) -> impl Iterator<Item = Member<&Arc<str>>> {
        self.ranges().iter().flat_map(|range| (0..range.count).map(|position| range.member(position)))
    }

    pub fn iter(&self) -> impl Iterator<Item = NodeName> {
        self.members().map(|member| member.name()).inspect(|_| work::count(Work::Lookup, 1))
    }

    fn sorted_members(&self) -> Vec<Member<&Arc<str>>> {
        work::count(Work::Hold, self.len());
        let mut sorted = Vec::from_iter(self.members());
        sorted.sort();
        sorted
    }

    /// How often each name comes.
    pub fn counts(&self) -> BTreeMap<NodeName, u32> {
        self.sorted_members().chunk_by(PartialEq::eq).map(|same| (same[0].name(), same.len() as u32)).collect()
    }

    /// The first name, with how often it comes, whose count is one that `matches`.
    pub fn find_by_count(&self, matches: impl Fn(u32) -> bool) -> Option<(NodeName, u32)> {
        let sorted = self.sorted_members();
        let same = sorted.chunk_by(PartialEq::eq).find(|same| matches(same.len() as u32))?;
        Some((same[0].name(), same.len() as u32))
    }

    /// Whether it has all the names of `set`, and no others.
    pub fn has_just(&self, set: &NodeSet) -> bool {
        let mut sorted = self.sorted_members();
        sorted.dedup();
        sorted.into_iter().eq(set.members())
    }

    /// All names of a range are equally long, so this is the longest.
    pub(crate) fn longest(&self) -> Option<NodeName> {
        self.ranges().iter().max_by_key(|range| range.pattern.len()).map(|range| range.member(0).name())
    }
}

impl Ord for NodeList {
    fn cmp(&self, other: &Self) -> Ordering {
        match (&self.0, &other.0) {
            (Some(ours), Some(theirs)) if Arc::ptr_eq(ours, theirs) => Ordering::Equal,
            (ours, theirs) => ours.cmp(theirs),
        }
    }
}

impl PartialOrd for NodeList {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl FromIterator<NodeName> for NodeList {
    fn from_iter<I: IntoIterator<Item = NodeName>>(names: I) -> Self {
        Self::from_members(members(names))
    }
}

/// A list with no repeats, in order of pattern and number.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeSet(NodeList);

impl NodeSet {
    pub fn contains(&self, name: &NodeName) -> bool {
        if self.is_empty() {
            return false;
        }
        let (ranges, (pattern, number)) = (self.ranges(), split(name.as_str()));
        let order = |range: &NameRange| range.pattern.bytes().cmp(pattern.clone());
        let after = ranges.partition_point(|range| order(range).then(range.first.cmp(&number)).is_le());
        ranges[..after].last().is_some_and(|range| order(range).is_eq() && range.has_number(number))
    }

    pub fn first_common(&self, other: &Self) -> Option<NodeName> {
        let mut theirs = other.ranges().iter().peekable();
        for member in self.members() {
            while theirs.next_if(|range| range.last() < member).is_some() {}
            let range = theirs.peek()?;
            if range.has_number(member.number) && range.pattern == *member.pattern {
                return Some(member.name());
            }
        }
        None
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }
}

impl std::ops::Deref for NodeSet {
    type Target = NodeList;

    fn deref(&self) -> &NodeList {
        &self.0
    }
}

impl TryFrom<NodeList> for NodeSet {
    type Error = InvalidNameRange;

    fn try_from(list: NodeList) -> Result<Self, InvalidNameRange> {
        let ranges = list.ranges();
        let rises = ranges.iter().all(|range| range.count == 1 || range.step > 0)
            && ranges.windows(2).all(|pair| pair[0].last() < pair[1].member(0));
        if rises { Ok(Self(list)) } else { Err(InvalidNameRange::Order) }
    }
}

impl FromIterator<NodeName> for NodeSet {
    fn from_iter<I: IntoIterator<Item = NodeName>>(names: I) -> Self {
        let mut sorted = Vec::from_iter(members(names));
        sorted.sort();
        sorted.dedup();
        Self(NodeList::from_members(sorted))
    }
}

impl<const N: usize> From<[NodeName; N]> for NodeSet {
    fn from(names: [NodeName; N]) -> Self {
        Self::from_iter(names)
    }
}

impl Extend<NodeName> for NodeSet {
    fn extend<I: IntoIterator<Item = NodeName>>(&mut self, more: I) {
        *self = self.iter().chain(more).collect();
    }
}
