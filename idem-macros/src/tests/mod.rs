//! Runs the attribute on text, which is quick enough to try each kind of mistake in many spellings.
//! The full messages, as rustc prints them, are pinned by the UI tests at the workspace's root.

mod body;
mod description;
mod keys;
mod messages;
mod never_panics;
mod replay;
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

/// So that a user's crate needs no other dependency.
#[test]
fn the_expansion_names_only_the_runtime_and_core() {
    let options = r#"key = "meta.id()", strategy = "versioned", assume_stable = "an id""#;
    let expansion = expand(
        options,
        "async fn f(tx: &mut Tx<Db>, event: Event<u8>) -> Alias { return x; }",
    )
    .to_string();
    let words: Vec<_> = expansion.split([' ', '(', '[', '<']).collect();
    let ends_a_name = |word: &str| {
        word.ends_with(|c: char| c.is_alphanumeric() || c == '>')
            && !["as", "impl", "use"].contains(&word)
    };
    let roots = words
        .windows(3)
        .filter(|path| path[1] == "::" && !ends_a_name(path[0]));
    let roots: std::collections::BTreeSet<_> = roots
        .map(|path| path[2])
        .filter(|root| !root.is_empty())
        .collect();
    assert_eq!(Vec::from_iter(roots), ["core", "idem_runtime"]);
}
