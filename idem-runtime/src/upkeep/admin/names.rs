//! What to suggest for a mistyped name.

/// A sentence that names the few of `known` that are most like `typed`. Empty if none is known.
pub(super) fn suggest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 3;
    let typed = typed.to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        // People type the function's name and leave out its module.
        let last = name.rsplit([':', '.']).next().unwrap_or_default();
        let to = |text| strsim::normalized_damerau_levenshtein(&typed, text);
        to(&name).max(to(last))
    };
    let mut ranked: Vec<_> = known
        .into_iter()
        .map(|name| (likeness(name), name))
        .collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    ranked.dedup();
    let nearest = ranked.iter().take(SHOWN);
    let nearest: Vec<_> = nearest.map(|(_, name)| format!("{name:?}")).collect();
    if nearest.is_empty() {
        return String::new();
    }
    format!(" Nearest: {}.", nearest.join(", "))
}

#[cfg(test)]
mod tests {
    use super::suggest;

    #[test]
    fn the_nearest_name_comes_first() {
        let known = ["mail", "shop::billing::charge", "orders", "change_log"];
        for typed in ["charge", "Chrage", "shop::biling::charge"] {
            let suggestion = suggest(typed, known);
            assert!(suggestion.starts_with(" Nearest: \"shop::billing::charge\", "));
        }
    }
}
