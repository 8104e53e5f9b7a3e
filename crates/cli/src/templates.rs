//! The files of `templates/`, which the command carries. A project has those of `any`, `LANG` and `LANG-KIND`.

const TEMPLATES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/templates.rs"));

/// The path and the text of each file below a folder, with the command's version and the `values` filled in.
pub(crate) fn files(folder: &str, values: &[(&str, String)]) -> Vec<(&'static str, String)> {
    let file = |(template, text): &(&'static str, &str)| {
        let name = template.strip_prefix(folder)?.strip_prefix('/')?;
        let text = text.replace("@version@", env!("CARGO_PKG_VERSION"));
        let text = values.iter().fold(text, |text, (key, value)| text.replace(key, value));
        // The ending keeps cargo, git and Python's tools from acting on a template.
        Some((name.strip_suffix(".in").unwrap_or(name), text))
    };
    TEMPLATES.iter().filter_map(file).collect()
}
