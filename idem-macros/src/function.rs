//! Reads the annotated item as a function.

use proc_macro2::{Delimiter, Group, Span, TokenStream, TokenTree};
use syn::parse::{ParseStream, Parser};
use syn::{AttrStyle, Attribute, Error, Result, Signature, Token, Visibility};

use crate::syntax::find_ident;

/// A function or a method. The body stays as tokens, so an editor can work in one that does not parse yet.
pub struct Function {
    pub attrs: Vec<Attribute>,
    pub vis: Visibility,
    pub sig: Signature,
    /// Absent from a declaration in a trait.
    pub body: Option<Group>,
}

impl Function {
    pub fn parse(item: TokenStream) -> Result<Self> {
        let mut tokens: Vec<_> = item.into_iter().collect();
        let body = tokens.last().and_then(braces);
        tokens.truncate(tokens.len() - usize::from(body.is_some()));
        let head: TokenStream = tokens.into_iter().collect();
        // On an `impl`, async-trait runs first and leaves its lifetime behind. Anywhere else it is still there.
        if find_ident(head.clone(), &|ident| ident == "async_trait").is_some() {
            return Err(Error::new(
                Span::call_site(),
                "`#[idempotent]` does not work with `#[async_trait]`: a handler is generic over what it runs on, \
                 so it cannot be a method of a `dyn` trait\n\
                 help: remove `#[async_trait]` and use a native `async fn` in the trait, or move the body to an \
                 `#[idempotent]` function that this method calls with a `&Store`",
            ));
        }
        let parser = |input: ParseStream| {
            let attrs = input.call(Attribute::parse_outer)?;
            let (vis, sig) = (input.parse()?, input.parse()?);
            input.parse::<Option<Token![;]>>()?;
            Self {
                attrs,
                vis,
                sig,
                body,
            }
            .hoist_inner_attributes()
        };
        parser.parse2(head).map_err(|_| {
            let message = "`#[idempotent]` goes on an `async fn`: move it to the function that handles the message";
            Error::new(Span::call_site(), message)
        })
    }

    /// Moves any `#![allow(..)]` onto the function: the body becomes an expression, which cannot hold it.
    fn hoist_inner_attributes(mut self) -> Result<Self> {
        if let Some(body) = &mut self.body
            && matches!(body.stream().into_iter().next(), Some(TokenTree::Punct(_)))
        {
            let parser =
                |input: ParseStream| Ok((input.call(Attribute::parse_inner)?, input.parse()?));
            let (inner, statements) = parser.parse2(body.stream())?;
            self.attrs.extend(inner.into_iter().map(|attr| Attribute {
                style: AttrStyle::Outer,
                ..attr
            }));
            let span = body.span();
            *body = Group::new(Delimiter::Brace, statements);
            body.set_span(span);
        }
        Ok(self)
    }
}

/// `token` if it is a block, without the invisible group that `macro_rules!` puts around a `$body:block`.
fn braces(token: &TokenTree) -> Option<Group> {
    match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => Some(group.clone()),
        TokenTree::Group(group) if group.delimiter() == Delimiter::None => {
            braces(&group.stream().into_iter().next()?)
        }
        _ => None,
    }
}
