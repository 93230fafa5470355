//! Writes Markdown: tables, and plain text that must not be read as markup.

/// GitHub's Markdown reads these as the start of HTML, emphasis, struck-out text and mathematics.
const MARKUP: [char; 4] = ['<', '*', '~', '$'];

fn escape(text: &str) -> String {
    MARKUP.iter().fold(text.to_owned(), |text, mark| text.replace(*mark, &format!("\\{mark}")))
}

/// Escapes the markup in plain text. Text between backticks is code, and is left alone.
pub fn prose(text: &str) -> String {
    let escape_unless_code = |(index, part): (usize, &str)| {
        let is_code = index % 2 == 1;
        if is_code { part.to_owned() } else { escape(part) }
    };
    Vec::from_iter(text.split('`').enumerate().map(escape_unless_code)).join("`")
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
