//! Tells Keras's own files, which people take for graphs and SavedModels.

/// What to say of a file for which [`is_keras`] holds.
pub const EXPORT_FROM_KERAS: &str = "this is a model in Keras's own format, which holds no graph; export it as a \
    SavedModel, with `keras.saving.load_model(FILE).export(FOLDER)` under KERAS_BACKEND=tensorflow";

/// Whether these are the first bytes of a `.keras` file, or of the `.h5` file that came before it.
pub fn is_keras(start: &[u8]) -> bool {
    /// Where a zip archive has the name of its first member.
    const FIRST_NAME: usize = 30;
    let first_member = start.get(FIRST_NAME..).filter(|_| start.starts_with(b"PK\x03\x04")).unwrap_or_default();
    ["metadata.json", "config.json", "model.weights.h5"].iter().any(|name| first_member.starts_with(name.as_bytes()))
        || start.starts_with(b"\x89HDF\r\n")
}
