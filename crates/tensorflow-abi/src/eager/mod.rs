//! The headers in `eager/`.
