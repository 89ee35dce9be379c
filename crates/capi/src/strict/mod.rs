//! What `--strict` checks in a call.
//!
//! A `pub fn` here has a function's name in lower case and its body's signature. It runs in place of that body, which
//! it calls.
