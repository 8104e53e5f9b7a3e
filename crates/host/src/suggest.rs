//! Parts of messages: the names that a misspelt one probably means, lists and counts.

/// `"; did you mean A or B?"`, or nothing if no candidate is near.
pub(crate) fn did_you_mean<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    // Case and underscores are how the languages differ in spelling one name.
    let fold = |name: &str| name.chars().take(100).filter(|c| *c != '_').collect::<String>().to_lowercase();
    let wanted = fold(name);
    let mut near: Vec<_> = (candidates.into_iter())
        .map(|candidate| (fold(candidate), candidate))
        .map(|(folded, candidate)| (strsim::osa_distance(&wanted, &folded), folded.contains(&wanted), candidate))
        .filter(|(distance, contains, _)| *distance <= (wanted.len() / 3).max(1) || (*contains && wanted.len() >= 3))
        .collect();
    near.sort_unstable();
    let names: Vec<_> = near.iter().take(3).map(|(_, _, candidate)| format!("'{candidate}'")).collect();
    if names.is_empty() { String::new() } else { format!("; did you mean {}?", names.join(" or ")) }
}

/// The items with commas between them, or `none`.
pub(crate) fn list(items: impl IntoIterator<Item: ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

/// `1 item`, `2 items`.
pub(crate) fn counted(count: i64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
