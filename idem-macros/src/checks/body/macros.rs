//! Reads the input of the macros that a body calls.

use std::path::PathBuf;
use std::{env, fs};

use proc_macro2::{TokenStream, TokenTree};
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::{Expr, LitStr, Token};

use crate::checks::text::Text;

/// An expression in a macro's input, with its name if it stands in `"name": value` or `name = value`.
pub struct Argument {
    pub name: Option<String>,
    pub value: Expr,
}

impl From<Expr> for Argument {
    fn from(value: Expr) -> Self {
        if let Expr::Assign(pair) = &value
            && let Expr::Path(name) = &*pair.left
        {
            return Self {
                name: name.path.get_ident().map(ToString::to_string),
                value: (*pair.right).clone(),
            };
        }
        Self { name: None, value }
    }
}

/// The expressions in a macro's input. Where that is no list of them, as in `json!`, those that can be found.
pub fn arguments(tokens: TokenStream) -> Vec<Argument> {
    if let Ok(list) = Punctuated::<Expr, Token![,]>::parse_terminated.parse2(tokens.clone()) {
        return list.into_iter().map(Argument::from).collect();
    }
    let pair = |input: ParseStream| {
        let name = input.parse::<LitStr>()?.value();
        input.parse::<Token![:]>()?;
        Ok(Argument {
            name: Some(name),
            value: input.parse()?,
        })
    };
    let tokens: Vec<_> = tokens.into_iter().collect();
    let mut found = Vec::new();
    for piece in
        tokens.split(|token| matches!(token, TokenTree::Punct(comma) if comma.as_char() == ','))
    {
        let stream: TokenStream = piece.iter().cloned().collect();
        let plain = syn::parse2::<Expr>(stream.clone()).map(Argument::from);
        match plain.or_else(|_| pair.parse2(stream)) {
            Ok(argument) => found.push(argument),
            Err(_) => found.extend(piece.iter().flat_map(|token| match token {
                TokenTree::Group(group) => arguments(group.stream()),
                _ => Vec::new(),
            })),
        }
    }
    found
}

pub enum Piece {
    Literal(String),
    /// The name or the position of an argument.
    Hole(String),
}

/// The pieces of a format string.
pub fn template(text: &str) -> Vec<Piece> {
    let (mut pieces, mut rest, mut unnamed) = (Vec::new(), text, 0..);
    let literal = |text: &str| Piece::Literal(text.replace("}}", "}"));
    while let Some((before, after)) = rest.split_once('{') {
        pieces.push(literal(before));
        let piece;
        (piece, rest) = if let Some(after) = after.strip_prefix('{') {
            (literal("{"), after)
        } else {
            let (hole, after) = after.split_once('}').unwrap_or((after, ""));
            let name = match hole.split(':').next().unwrap_or_default() {
                "" => unnamed.next().unwrap_or(0).to_string(),
                name => name.to_owned(),
            };
            (Piece::Hole(name), after)
        };
        pieces.push(piece);
    }
    pieces.push(literal(rest));
    pieces
}

/// The file that `query_file!` reads. That macro reports one that is missing.
pub fn query_file(path: &Text) -> Option<Text> {
    read(env::var_os("CARGO_MANIFEST_DIR")?.into(), path)
}

/// The file that `include_str!` reads.
pub fn included(path: &Text) -> Option<Text> {
    let source = proc_macro::is_available().then(|| path.span.unwrap().local_file())??;
    read(source.parent()?.to_owned(), path)
}

fn read(mut directory: PathBuf, path: &Text) -> Option<Text> {
    directory.push(&path.value);
    let value = fs::read_to_string(directory).ok()?;
    Some(Text { value, ..*path })
}
