//! The options table: one row for each flag that describes a job, and one file for each heading in `--help`.
//!
//! [`OptionRow`] lists what a row can say.

mod job;
mod layout;
mod nodes;
mod resources;
mod scheduling;
mod time;

use std::sync::LazyLock;

use super::row::OptionRow;

static ROWS: LazyLock<Vec<OptionRow>> = LazyLock::new(|| {
    let sections = [
        ("Resources", resources::rows()),
        ("How tasks are laid out", layout::rows()),
        ("Where", nodes::rows()),
        ("When", time::rows()),
        ("The job", job::rows()),
        ("Terms", scheduling::rows()),
    ];
    let mut all = Vec::new();
    for (heading, mut rows) in sections {
        rows.iter_mut().for_each(|row| row.heading = heading);
        all.append(&mut rows);
    }
    all
});

/// In the order in which `--help` lists them, which is also the order in which their values are applied.
pub(crate) fn rows() -> &'static [OptionRow] {
    &ROWS
}
