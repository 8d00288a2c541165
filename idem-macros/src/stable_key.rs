//! `#[derive(StableKey)]`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Generics, Ident, Result, Type, WherePredicate, parse_quote};

use crate::checks::is_suspect;
use crate::syntax::generated_at;

pub fn derive(item: TokenStream) -> Result<TokenStream> {
    let DeriveInput {
        ident,
        mut generics,
        data,
        ..
    } = syn::parse2(item)?;
    let only_field = match &data {
        Data::Struct(data) => {
            // `Id<T>(u64, PhantomData<T>)` is a newtype too.
            let fields = data.fields.iter().zip(data.fields.members());
            let mut values =
                fields.filter(|(field, _)| !crate::signature::is_named(&field.ty, "PhantomData"));
            values.next().filter(|_| values.next().is_none())
        }
        _ => None,
    };
    let Some((field, member)) = only_field else {
        let message = "`StableKey` can be derived only for a struct with one field: any other key would depend \
            on the order or the names of its parts, and a refactoring would make old messages count as new\n\
            help: name the parts in the attribute, as in `key = \"id.source, id.number\"`, or implement `StableKey` by hand";
        return Err(Error::new(ident.span(), message));
    };
    let ty = &field.ty;
    let names = [Some(&ident), field.ident.as_ref()];
    let is_suspect = names
        .into_iter()
        .flatten()
        .any(|name| is_suspect(&name.to_string()));
    let suspect = marker(
        &ident,
        &generics,
        Some(ty).filter(|_| !is_suspect),
        &quote!(Suspect),
    );
    let typed = marker(&ident, &generics, Some(ty), &quote!(TypedKey));
    if generics.type_params().next().is_some() {
        generics
            .make_where_clause()
            .predicates
            .push(parse_quote!(#ty: ::idem_runtime::StableKey));
    }
    let (parameters, arguments, bounds) = generics.split_for_impl();
    let key_text =
        quote_spanned!(generated_at(ty.span())=> <#ty as ::idem_runtime::StableKey>::key_text);
    Ok(quote! {
        #[automatically_derived]
        #[diagnostic::do_not_recommend]
        impl #parameters ::idem_runtime::StableKey for #ident #arguments #bounds {
            fn key_text(&self) -> ::core::option::Option<::std::borrow::Cow<'_, ::core::primitive::str>> {
                #key_text(&self.#member)
            }
        }
        #suspect {}
        #typed {
            const TYPE: ::idem_runtime::__private::KeyType = <#ty as ::idem_runtime::__private::TypedKey>::TYPE;
        }
    })
}

/// The head of an `impl` of the runtime's trait `name`, which holds if `inner` has that trait too.
fn marker(
    newtype: &Ident,
    generics: &Generics,
    inner: Option<&Type>,
    name: &TokenStream,
) -> TokenStream {
    let name = quote!(::idem_runtime::__private::#name);
    let mut generics = generics.clone();
    // The lifetime keeps rustc from rejecting a bound that does not hold.
    let bound = inner.map(|inner| -> WherePredicate { parse_quote!(for<'__idem> #inner: #name) });
    generics.make_where_clause().predicates.extend(bound);
    let (parameters, arguments, bounds) = generics.split_for_impl();
    quote!(#[automatically_derived] impl #parameters #name for #newtype #arguments #bounds)
}
