//! Whether a handler is part of a type, and whether that type makes a difference to it.
//!
//! The attribute cannot see whether it stands in an `impl` or in a trait, so the expansion asks rustc.

use proc_macro2::Group;
use syn::visit::Visit;
use syn::{Block, Ident, Item, Signature};

use crate::model::Handler;
use crate::syntax::find_ident;

#[derive(Clone, Copy)]
pub enum Implementor {
    /// Nothing shows that there is a `Self`.
    Unseen,
    /// A method that would do the same for any type.
    Unused,
    Used,
}

impl Implementor {
    pub fn of(handler: &Handler, sig: &Signature, body: &Group, block: Option<&Block>) -> Self {
        let mut names_self = NamesSelf(false);
        sig.inputs
            .iter()
            .skip(usize::from(sig.receiver().is_some()))
            .for_each(|input| names_self.visit_fn_arg(input));
        if let Some(block) = block {
            names_self.visit_block(block);
        }
        let reads_self = || {
            handler.fields.iter().any(|field| field.root == "self")
                || find_ident(body.stream(), &|name| name == "self" || name == "Self").is_some()
        };
        match sig.receiver() {
            _ if names_self.0 => Self::Used,
            Some(_) if reads_self() => Self::Used,
            Some(_) => Self::Unused,
            None => Self::Unseen,
        }
    }
}

struct NamesSelf(bool);

impl Visit<'_> for NamesSelf {
    /// An item in the body has a `Self` of its own.
    fn visit_item(&mut self, _: &Item) {}

    fn visit_ident(&mut self, name: &Ident) {
        self.0 |= name == "Self";
    }
}
