//! Puts to rustc what syntax leaves open: whether a function is a handler, and what type a step's part has.
//!
//! A body that raises no question reaches the expansion as it was written.

use std::ptr;

use proc_macro2::{Group, Span, TokenStream};
use quote::{ToTokens, format_ident, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Item};

use crate::syntax::{find_ident, generated_at};

/// Expressions of the body, by their addresses.
#[derive(Default)]
pub struct Questions {
    key_parts: Vec<*const Expr>,
    messages: Vec<*const Expr>,
}

/// A body with questions in it.
pub struct Questioned {
    pub before: TokenStream,
    pub block: TokenStream,
    /// By now rustc has inferred the types that are asked about.
    pub after: TokenStream,
}

impl Questions {
    /// Asks whether a part of a step or of an outbound key has a type that is named like no id.
    pub fn about_key_parts(&mut self, parts: &Expr) {
        match parts {
            Expr::Tuple(tuple) => tuple.elems.iter().for_each(|it| self.about_key_parts(it)),
            Expr::Reference(reference) if matches!(*reference.expr, Expr::Tuple(_)) => {
                self.about_key_parts(&reference.expr);
            }
            Expr::Lit(_) => {}
            part => self.key_parts.push(part),
        }
    }

    /// Asks whether the call that takes `message` returns what a handler returns.
    pub fn about_call_with(&mut self, message: &Expr) {
        self.messages.push(message);
    }

    /// `block` is the tree that the questions are about, parsed from `body`.
    pub fn ask(mut self, body: &Group, block: &mut Block) -> Option<Questioned> {
        // A call that is configured out would leave rustc with no type to infer.
        if !self.messages.is_empty() && find_ident(body.stream(), &|it| it == "cfg").is_some() {
            self.messages.clear();
        }
        if self.key_parts.is_empty() && self.messages.is_empty() {
            return None;
        }
        let mut asking = Asking {
            questions: self,
            calls: Vec::new(),
        };
        asking.visit_block_mut(block);
        let mut questioned = Questioned {
            before: TokenStream::new(),
            block: block.stmts.iter().map(ToTokens::to_token_stream).collect(),
            after: TokenStream::new(),
        };
        for (call, span) in asking.calls {
            let declare = quote_spanned!(span=> let #call = __idem::Returned::unknown(););
            questioned.before.extend(declare);
            let answer = quote_spanned!(span=> #[allow(unreachable_code)] #call.unless_handler(););
            questioned.after.extend(answer);
        }
        Some(questioned)
    }
}

struct Asking {
    questions: Questions,
    /// The variable that stands for each call's type, and where the call's message is.
    calls: Vec<(syn::Ident, Span)>,
}

impl Asking {
    /// The message of the call that `expr` awaits, if it is in question.
    fn message_in<'e>(&self, mut expr: &'e Expr) -> Option<&'e Expr> {
        let Expr::Await(awaited) = expr else {
            return None;
        };
        expr = &awaited.base;
        let (Expr::Call(syn::ExprCall { args, .. })
        | Expr::MethodCall(syn::ExprMethodCall { args, .. })) = expr
        else {
            return None;
        };
        let is_asked = |it: &&Expr| self.questions.messages.contains(&ptr::from_ref(*it));
        args.iter().find(is_asked)
    }
}

impl VisitMut for Asking {
    /// An item cannot see the function's variables.
    fn visit_item_mut(&mut self, _: &mut Item) {}

    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        visit_mut::visit_expr_mut(self, expr);
        if let Some(message) = self.message_in(expr) {
            let span = generated_at(message.span());
            let call = format_ident!("__returned_{}", self.calls.len(), span = span);
            *expr = Expr::Verbatim(quote_spanned!(span=> #call.by(#expr)));
            self.calls.push((call, span));
        }
        if self.questions.key_parts.contains(&ptr::from_ref(expr)) {
            let span = generated_at(expr.span());
            *expr = Expr::Verbatim(
                quote_spanned!(span=> __idem::Vet(__idem::Sound(__idem::Some(&(#expr)))).part()),
            );
        }
    }
}
