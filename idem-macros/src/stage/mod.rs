//! `stage!`: a statement, taken apart so that the runtime can join its rows.

mod split;
mod stageable;

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Error, Expr, Result, Token};

use self::split::{Piece, Split};
use crate::options::string;
use crate::syntax::generated_at;

pub fn expand(input: TokenStream) -> Result<TokenStream> {
    let arguments = Punctuated::<Expr, Token![,]>::parse_terminated.parse2(input)?;
    let [tx, sql, values @ ..] = &Vec::from_iter(arguments)[..] else {
        let message = "`stage!` takes the transaction, a statement and its values\n\
                       help: write `stage!(tx, \"INSERT INTO scans (id) VALUES ($1)\", scan.id)`";
        return Err(Error::new(Span::call_site(), message));
    };
    let Some(literal) = string(sql) else {
        let message = "a staged statement is taken apart at compile time, so it must be a string literal\n\
                       help: write the SQL here, or run it on `tx` with `sqlx::query`";
        return Err(Error::new_spanned(sql, message));
    };
    let text = literal.value();
    let refuse = |problem: String| Error::new(literal.span(), problem);
    let insert = stageable::read(&text).map_err(refuse)?;
    let Split {
        head,
        row,
        tail,
        columns,
    } = split::at_its_row(&text, insert.dialect, values.len()).map_err(refuse)?;

    // A key that is not made of plain values is left to the database, which refuses a row twice.
    let key: Option<Vec<usize>> = insert
        .conflict_columns
        .iter()
        .map(|&column| *columns.get(column)?)
        .collect();
    let key = key.unwrap_or_default();
    let (table, skips_errors, updates) = (insert.table, insert.skips_errors, insert.updates);
    let [row, tail] = [row, tail].map(|pieces| {
        let piece = |piece: Piece| match piece {
            Piece::Text(text) => quote!(::idem_runtime::__private::Piece::Text(#text)),
            Piece::Value(index) => quote!(::idem_runtime::__private::Piece::Value(#index)),
        };
        pieces.into_iter().map(piece).collect::<Vec<_>>()
    });
    let values = values.iter().rfold(quote!(()), |rest, value| {
        quote_spanned!(generated_at(value.span())=> (::idem_runtime::__private::owned(#value), #rest))
    });
    Ok(quote_spanned! {Span::mixed_site()=>{
        static __STAGED: ::idem_runtime::__private::Statement = ::idem_runtime::__private::Statement {
            text: #text,
            table: #table,
            head: #head,
            row: &[#(#row),*],
            tail: &[#(#tail),*],
            skips_errors: #skips_errors,
            updates: #updates,
            key: &[#(#key),*],
            counts: ::idem_runtime::__private::Counts::usual(),
        };
        // Read first, so that they can use `tx` too.
        let __values = #values;
        ::idem_runtime::__private::stage(#tx, &__STAGED, __values);
    }})
}
