//! Writes Markdown: tables, and plain text that must not be read as markup.

/// Escapes what Markdown would take for HTML or emphasis. Text between backticks is code, and is left alone.
pub fn prose(text: &str) -> String {
    let escape = |(index, part): (usize, &str)| {
        let is_code = index % 2 == 1;
        if is_code { part.to_owned() } else { part.replace('<', "\\<").replace('*', "\\*") }
    };
    Vec::from_iter(text.split('`').enumerate().map(escape)).join("`")
}

pub fn table<const COLUMNS: usize>(
    titles: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> String {
    let mut text = format!("| {} |\n|{}\n", titles.join(" | "), "---|".repeat(COLUMNS));
    for row in rows {
        text += &format!("| {} |\n", row.map(|cell| cell.replace('|', "\\|")).join(" | "));
    }
    text
}
