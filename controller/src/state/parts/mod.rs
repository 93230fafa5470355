//! The large parts of allocations, which are written once, in rows of their own.
//!
//! An allocation's row and its event for watchers are written anew at each change. They hold the whole allocation if it
//! is small, as every row of format 1 does, since a second row would cost more than it saves. A large part is left out,
//! and the row names it instead. An array's tasks name their array's parts.
//!
//! `content` says what each kind of part holds, and `pages` stores an array's progress. `write` and `read` take an
//! allocation apart and put it together again. `retire` deletes a part once no row and no event can name it.

mod content;
mod pages;
mod read;
mod retire;
mod write;

pub(super) use read::Reader;
pub(super) use retire::{forgotten_rows, retire_all, retire_of_ended};
pub(super) use write::LiveParts;
