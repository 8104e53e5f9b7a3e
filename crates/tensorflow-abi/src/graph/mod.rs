//! The graphs, sessions and functions of `c_api.h`.
