//! Runs the attribute on text, which is quick enough to try each kind of mistake in many spellings.
//! The full messages, as rustc prints them, are pinned by the UI tests at the workspace's root.

mod body;
mod keys;
mod never_panics;
#[cfg(feature = "sql-checks")]
mod sql;

use proc_macro2::{TokenStream, TokenTree};

fn expand(options: &str, item: &str) -> TokenStream {
    crate::attribute::idempotent(options.parse().unwrap(), &item.parse().unwrap())
}

/// The distinct messages of the `compile_error!`s in `tokens`.
fn errors(tokens: TokenStream) -> Vec<String> {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let mut found = Vec::new();
    for at in 0..tokens.len() {
        match &tokens[at..] {
            [TokenTree::Ident(name), _, TokenTree::Group(message), ..]
                if name == "compile_error" =>
            {
                found.push(
                    syn::parse2::<syn::LitStr>(message.stream())
                        .unwrap()
                        .value(),
                );
            }
            [TokenTree::Group(group), ..] => found.extend(errors(group.stream())),
            _ => {}
        }
    }
    found.dedup();
    found
}

fn handler(body: &str) -> String {
    format!(
        "async fn handle(tx: &mut Tx<Db>, event: &Event, db: &PgPool) -> Result<()> {{ {body} }}"
    )
}

#[track_caller]
fn assert_refused(options: &str, item: &str, phrase: &str) {
    let errors = errors(expand(options, item));
    assert!(
        matches!(&errors[..], [only] if only.contains(phrase)),
        "#[idempotent({options})] {item}\nexpected one error with {phrase:?}, got {errors:#?}"
    );
}

#[track_caller]
fn assert_passes(options: &str, item: &str) {
    let errors = errors(expand(options, item));
    assert!(
        errors.is_empty(),
        "#[idempotent({options})] {item}\n{errors:#?}"
    );
}
