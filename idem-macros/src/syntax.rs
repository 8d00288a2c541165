//! Small questions about syntax trees that several stages ask.

use proc_macro2::{Span, TokenStream, TokenTree};
use syn::{GenericArgument, Ident, PathArguments, PathSegment, Type};

/// `ty` without parentheses, or the invisible group that `macro_rules!` puts around a `$ty`.
pub fn ungrouped(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => ungrouped(&group.elem),
        Type::Paren(paren) => ungrouped(&paren.elem),
        _ => ty,
    }
}

/// The last segment of the type behind any references: `Event<T>` for `&events::Event<T>`.
pub fn last_segment(ty: &Type) -> Option<&PathSegment> {
    match ungrouped(ty) {
        Type::Reference(reference) => last_segment(&reference.elem),
        Type::Path(path) => path.path.segments.last(),
        _ => None,
    }
}

/// `T` in `Name<'a, T, U>`.
pub fn first_type_argument(segment: &PathSegment) -> Option<&Type> {
    let PathArguments::AngleBracketed(arguments) = &segment.arguments else {
        return None;
    };
    arguments.args.iter().find_map(|argument| match argument {
        GenericArgument::Type(ty) => Some(ty),
        _ => None,
    })
}

/// The first identifier in `tokens`, at any depth, that is `wanted`.
pub fn find_ident(tokens: TokenStream, wanted: &impl Fn(&Ident) -> bool) -> Option<Ident> {
    tokens.into_iter().find_map(|token| match token {
        TokenTree::Ident(ident) => wanted(&ident).then_some(ident),
        TokenTree::Group(group) => find_ident(group.stream(), wanted),
        _ => None,
    })
}

/// A span at which errors point to `place`, while lints and name lookup treat it as generated code.
pub fn generated_at(place: Span) -> Span {
    Span::mixed_site().located_at(place)
}

/// Fails with all of `errors`, if there are any.
pub fn all_of(errors: impl IntoIterator<Item = syn::Error>) -> syn::Result<()> {
    let combined = errors.into_iter().reduce(|mut all, error| {
        all.combine(error);
        all
    });
    combined.map_or(Ok(()), Err)
}
