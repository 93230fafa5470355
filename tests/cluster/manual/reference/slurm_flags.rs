//! `docs/reference/slurm-flags.md`, from the table by which Slurm's commands parse their flags.

use crate::manual::Page;

#[test]
fn the_page_says_how_every_flag_is_treated() {
    Page::read("docs/reference/slurm-flags.md").assert_generated(&berth_formats::slurm::flag_reference());
}
