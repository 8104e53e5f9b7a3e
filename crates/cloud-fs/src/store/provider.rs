//! What differs between S3, Google Cloud Storage and Azure Blob Storage.

use std::str::FromStr;
use std::sync::Arc;

use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::signer::Signer;
use object_store::{ClientOptions, ObjectStore};
use opdock_plugin_api::Result;

use super::parts::Parts;
use super::settings::Resolved;
use crate::transport::Transport;

/// One bucket, as object_store gives it.
pub(crate) trait Store: ObjectStore + MultipartStore + PaginatedListStore {}

impl<S: ObjectStore + MultipartStore + PaginatedListStore> Store for S {}

/// What a service does safely through object_store.
#[derive(Clone, Copy)]
pub(crate) struct Abilities {
    /// A copy of up to 5 GB is finished when the server answers.
    pub(super) copies: bool,
    /// An upload in parts can be completed on a condition, such as that its name is free.
    pub(super) completes_conditionally: bool,
    /// The condition that an object has not changed is on its generation, and not on its ETag.
    pub(super) needs_generation: bool,
    /// A key that ends in `/` can be addressed. On Azure the slash is dropped, which would name another object.
    pub(super) reaches_markers: bool,
    /// Azure stores a `\` in a key as `/`.
    pub(super) keeps_backslashes: bool,
    /// `a/b` shows in listings although there is an object `a`. MinIO hides it, and a move would leave it behind.
    pub(super) lists_below_objects: bool,
}

pub(crate) trait Provider: Sized + 'static {
    /// object_store's name of an option. It parses from each of the option's spellings.
    type Key: FromStr + AsRef<str>;

    const ABILITIES: Abilities;
    /// How the names of its environment variables start.
    const VARIABLE_PREFIX: &str;
    /// Its options that object_store does not have.
    const OPTIONS: &[&str];
    /// Usual names of options and variables, in lower case, with the names that they have here.
    const ALIASES: &[(&str, &str)];
    /// Setting the first option hides the others where they come from a more general place, because they would win over
    /// it or not fit it.
    const DISPLACES: &[(&str, &[&str])];

    /// Adds the settings that follow from the others, or from files.
    fn complete(settings: &mut Resolved<Self>) -> Result<()>;

    fn open(bucket: &str, settings: &Resolved<Self>, transport: Transport) -> Result<Connection>;
}

/// What reaches one bucket.
pub(crate) struct Connection {
    pub(super) store: Arc<dyn Store>,
    /// `None` without credentials.
    pub(super) signer: Option<Arc<dyn Signer>>,
    pub(super) parts: Parts,
}

impl Connection {
    pub(super) fn to<P: Provider>(store: impl Store + Signer, settings: &Resolved<P>) -> Result<Connection> {
        let store = Arc::new(store);
        let signer = (!settings.is_on("skip_signature")).then(|| store.clone() as _);
        Ok(Connection { signer, store, parts: Parts::new(settings.get("part_size"))? })
    }
}

/// What all three services' builders start from.
pub(super) fn client_options() -> ClientOptions {
    // The default endpoints are all HTTPS, so plain HTTP is used only where the user names it.
    let options = ClientOptions::new().with_allow_http(true);
    let extensions = mime_guess::get_extensions("*", "*").unwrap_or_default();
    let types =
        extensions.iter().filter_map(|extension| Some((extension, mime_guess::from_ext(extension).first_raw()?)));
    types.fold(options, |options, (extension, media_type)| {
        options
            .with_content_type_for_suffix(*extension, media_type)
            .with_content_type_for_suffix(extension.to_ascii_uppercase(), media_type)
    })
}
