//! Compiles the Rust blocks of the README and of the manual as doctests.

#[doc = include_str!("../README.md")]
mod readme {}
