//! Identifiers, each with a type of its own.
//!
//! A name of up to 15 bytes is kept inline, so that it costs no allocation to make or to copy.
//!
//! The characters that a name may have are fixed for all releases. Its length is only limited at admission.

use std::borrow::Borrow;
use std::convert::identity as as_written;
use std::fmt;
use std::str::FromStr;

use ecow::EcoString;

use super::time::Time;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AllocationId(pub u64);

impl fmt::Display for AllocationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One incarnation of a cluster, which `init` or `restore` begins. A later one has a greater epoch. The default means
/// that the cluster has not been initialised.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Epoch(pub u64);

impl Epoch {
    const ENTROPY_BITS: u32 = 10;

    /// The epoch that follows this one. The time orders the epochs of a cluster that is restored twice from one backup,
    /// and `entropy` separates two that begin in the same millisecond.
    pub fn next(self, now: Time, entropy: u16) -> Self {
        let milliseconds = now.millis().unsigned_abs().max((self.0 >> Self::ENTROPY_BITS) + 1);
        Self(milliseconds << Self::ENTROPY_BITS | u64::from(entropy) & ((1 << Self::ENTROPY_BITS) - 1))
    }

    /// When the epoch began. Nothing in the backup that it began from is later.
    pub fn began(self) -> Time {
        Time::from_millis((self.0 >> Self::ENTROPY_BITS) as i64)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{excerpt:?} is not a valid {what}: use 1 to {max_bytes} {allowed}")]
pub struct InvalidName {
    what: &'static str,
    excerpt: String,
    max_bytes: usize,
    allowed: &'static str,
}

struct NameRules {
    what: &'static str,
    max_bytes: usize,
    allowed: &'static str,
    accepts: fn(&str) -> bool,
}

impl NameRules {
    fn check(&self, text: &str, longest: usize) -> Result<(), InvalidName> {
        if (1..=longest).contains(&text.len()) && (self.accepts)(text) {
            return Ok(());
        }
        let Self { what, max_bytes, allowed, .. } = *self;
        Err(InvalidName { what, excerpt: text.chars().take(80).collect(), max_bytes, allowed })
    }
}

/// A validated name. Parsing one also checks its length.
pub trait Name: FromStr<Err = InvalidName> {
    /// Parses a stored name. It may be of any length, since another release may have admitted it.
    fn from_stored(text: &str) -> Result<Self, InvalidName>;

    fn check_length(&self) -> Result<(), InvalidName>;
}

/// A name in one field of a message is longer than this release admits.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {cause}")]
pub struct NameLengthError {
    pub field: &'static str,
    pub cause: InvalidName,
}

pub(crate) fn check_lengths<'a, N: Name + 'a>(
    field: &'static str,
    names: impl IntoIterator<Item = &'a N>,
) -> Result<(), NameLengthError> {
    names.into_iter().try_for_each(N::check_length).map_err(|cause| NameLengthError { field, cause })
}

const WORD: &str = "letters, digits, '.', '_' or '-', not starting with '.' or '-'";

// Words end up in file names and command lines, so they must not start with a dot or a dash.
fn is_word_with(text: &str, extra: &str) -> bool {
    !text.starts_with(['.', '-'])
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c) || extra.contains(c))
}

fn is_word(text: &str) -> bool {
    is_word_with(text, "")
}

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $what:literal, $max:literal, $allowed:expr, $accepts:expr, $fold:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(EcoString);

        impl $name {
            const SPELLING: NameRules = NameRules { what: $what, max_bytes: $max, allowed: $allowed, accepts: $accepts };

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = InvalidName;

            fn from_str(text: &str) -> Result<Self, InvalidName> {
                Self::SPELLING.check(text, $max)?;
                Ok(Self($fold(text).into()))
            }
        }

        impl Name for $name {
            fn from_stored(text: &str) -> Result<Self, InvalidName> {
                Self::SPELLING.check(text, usize::MAX)?;
                Ok(Self($fold(text).into()))
            }

            fn check_length(&self) -> Result<(), InvalidName> {
                Self::SPELLING.check(&self.0, $max)
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

name!(NodeName, "node name", 253, WORD, is_word, as_written);
name!(
    /// A GPU's identity. Its index and minor number can change at a reboot; this cannot.
    GpuUuid, "GPU UUID", 96, WORD, is_word, as_written
);
name!(
    /// Kept in lower case, so `H100` and `h100` are one type.
    GpuType, "GPU type", 64, WORD, is_word, str::to_ascii_lowercase
);
name!(
    /// The name of a partition, feature or rack.
    Label, "name", 64, WORD, is_word, as_written
);
name!(UserName, "user name", 64, "letters, digits, '.', '_', '-' or '@'", |text| is_word_with(text, "@"), as_written);
name!(
    KeyText,
    "request key",
    128,
    "bytes without control characters",
    |text| !text.contains(char::is_control),
    as_written
);
name!(
    /// Free text: whoever prints it must escape it.
    JobName, "job name", 1024, "bytes, none of them NUL", |text| !text.contains('\0'), as_written
);
name!(
    /// The path of a vertex in the fleet's containment tree, such as `/cluster0/rack0/ssd31`.
    VertexPath, "containment path", 1024, "bytes in up to 32 parts, each after a '/', without control characters",
    is_path, as_written
);

// The depth limit holds for stored paths too, because a graph is built by recursion.
fn is_path(text: &str) -> bool {
    let is_part = |(depth, part): (usize, &str)| depth < 32 && !part.is_empty() && !part.contains(char::is_control);
    text.strip_prefix('/').is_some_and(|parts| parts.split('/').enumerate().all(is_part))
}

impl VertexPath {
    pub fn parent(&self) -> Option<Self> {
        self.0.rsplit_once('/').filter(|(parent, _)| !parent.is_empty()).map(|(parent, _)| Self(parent.into()))
    }

    /// The paths from the root down to this one.
    pub fn with_ancestors(&self) -> impl Iterator<Item = &str> {
        let path = self.as_str();
        path.match_indices('/').skip(1).map(|(end, _)| &path[..end]).chain([path])
    }

    /// `name` must be a word.
    pub fn child(&self, name: &str) -> Self {
        Self(ecow::eco_format!("{self}/{name}"))
    }

    /// Whether `other` is this or lies below it.
    pub fn contains(&self, other: &Self) -> bool {
        other.0.strip_prefix(&*self.0).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}
