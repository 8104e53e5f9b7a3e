//! `env.h`.

mod files;
mod stream;
mod system;

pub(crate) use self::files::TF_FileStatistics;
