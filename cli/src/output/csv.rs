//! CSV that is safe to open in a spreadsheet.

use berth_cli_common::text::escape;

pub fn csv<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut writer = ::csv::Writer::from_writer(Vec::new());
    for row in [header.map(str::to_owned)].into_iter().chain(rows) {
        writer.write_record(row.map(|cell| as_text(&cell))).expect("memory takes every write");
    }
    String::from_utf8(writer.into_inner().expect("memory takes every write")).expect("the cells are text")
}

/// A spreadsheet evaluates a cell that begins like a formula, so such a cell gets a leading apostrophe.
fn as_text(cell: &str) -> String {
    let mark = if cell.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{mark}{}", escape(cell))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_is_a_formula_or_a_new_row() {
        let rows = [["@SUM(A1)", " =1+1"], ["a,\"b\"\n=c", "1.5"]].map(|row| row.map(str::to_owned));
        assert_eq!(csv(["x", "y"], rows), "x,y\n'@SUM(A1),' =1+1\n\"a,\"\"b\"\"\\n=c\",1.5\n");
    }
}
