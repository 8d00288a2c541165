//! A string that the body spells out, such as the SQL that it runs.

use proc_macro2::Span;

#[derive(Clone)]
pub struct Text {
    pub value: String,
    pub span: Span,
    /// False if part of it is only known at run time. A name then stands in for that part.
    pub is_whole: bool,
}

/// A statement that the body runs.
pub struct Sql {
    pub text: Text,
    /// The positions, from 0, of the bound values that are new at each delivery.
    pub fresh_binds: Vec<usize>,
}
