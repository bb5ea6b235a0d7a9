//! Wording that the daemon and its commands share.

use itertools::Itertools;

/// Makes a stranger's text safe for a log or a terminal, and cuts it to about `limit` bytes.
pub fn printable(text: &str, limit: usize) -> String {
    let mut safe = String::new();
    for character in text.chars() {
        if safe.len() >= limit {
            return safe + "...";
        }
        match character {
            // Line separators and the marks that reorder text count as controls here.
            '\0'..='\x1f'
            | '\x7f'..='\u{9f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}' => {
                safe.extend(character.escape_default());
            }
            _ => safe.push(character),
        }
    }
    safe
}

/// Names rising ranks: "rank 2", or "ranks 0, 1, 4-9".
pub fn ranks(ranks: impl IntoIterator<Item = u32>) -> String {
    let listed = numbers(ranks);
    format!("{} {listed}", if listed.contains([',', '-']) { "ranks" } else { "rank" })
}

/// Lists rising numbers: "0, 1, 4-9".
pub fn numbers(numbers: impl IntoIterator<Item = u32>) -> String {
    const SHOWN: usize = 16;
    let numbers = Vec::from_iter(numbers);
    let mut runs = numbers.chunk_by(|left, right| left.checked_add(1) == Some(*right));
    let name = |run: &[u32]| match run {
        [first, second] => format!("{first}, {second}"),
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let shown = runs.by_ref().take(SHOWN).map(name).join(", ");
    match runs.flatten().count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_named_in_runs() {
        assert_eq!(ranks([2]), "rank 2");
        assert_eq!(ranks([0, 1, 3, 5, 6, 7]), "ranks 0, 1, 3, 5-7");
        assert!(ranks((0..100).map(|rank| rank * 2)).ends_with("30 and 84 more"));
    }

    #[test]
    fn controls_become_text() {
        assert_eq!(printable("a\x1b[2J\né\u{202e}", 99), "a\\u{1b}[2J\\né\\u{202e}");
        assert_eq!(printable("ééé", 3), "éé...");
    }
}
