//! `env.h`.

mod files;
mod stream;
mod system;
