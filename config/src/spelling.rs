//! Matching the words that people write to the known keys and keywords.

use crate::error::quote;

/// Whether two words differ at most in letter case, spaces, `-` and `_`.
pub(crate) fn same(a: &str, b: &str) -> bool {
    letters(a).eq(letters(b))
}

/// The known word that `word` spells. An exact match wins, because two known words may differ
/// only in letter case.
pub(crate) fn find<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let exact = known.iter().find(|known| **known == word);
    exact
        .or_else(|| known.iter().find(|known| same(known, word)))
        .copied()
}

/// The known word that `word` most likely misspells, if any is close.
pub(crate) fn nearest<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let word: String = letters(word).take(100).collect();
    let score = |known: &str| {
        let known: String = letters(known).collect();
        let similarity = strsim::normalized_damerau_levenshtein(&word, &known);
        let shortened = word.len() >= 3 && known.contains(&word);
        let lengthened = known.len() >= 3 && word.starts_with(&known);
        (similarity >= 0.6 || shortened || lengthened).then_some(similarity)
    };
    let close = known.iter().filter_map(|&k| Some((k, score(k)?)));
    close.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(k, _)| k)
}

/// The hint for an unknown word: the nearest known one, or else all of them.
pub(crate) fn suggest(word: &str, known: &[&str]) -> String {
    match nearest(word, known) {
        Some(near) => format!("did you mean {}?", quote(near)),
        None => format!("expected {}", one_of(known)),
    }
}

/// Lists words as `"a", "b" or "c"`.
pub(crate) fn one_of(words: &[&str]) -> String {
    let quoted: Vec<_> = words.iter().map(|word| quote(word)).collect();
    match quoted.split_last() {
        None => "nothing".to_owned(),
        Some((only, [])) => only.clone(),
        Some((last, rest)) => format!("{} or {last}", rest.join(", ")),
    }
}

fn letters(word: &str) -> impl Iterator<Item = char> {
    word.chars()
        .filter(|&c| !c.is_whitespace() && c != '-' && c != '_')
        .flat_map(char::to_lowercase)
}
