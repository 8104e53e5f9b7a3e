//! The opdock host: loads plugins, dispatches ops and reaches files of every scheme.
