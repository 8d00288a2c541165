//! Runs the attribute's stages in order.

use proc_macro2::TokenStream;

use crate::function::Function;
use crate::model::Handler;
use crate::options::Options;
use crate::signature::Shape;
use crate::{checks, expand, fallback};

pub fn idempotent(options: TokenStream, item: &TokenStream) -> TokenStream {
    let function = match Function::parse(item.clone()) {
        Ok(function) => function,
        Err(error) => return fallback::unchanged(item, &error),
    };
    let shape = match Shape::of(&function, Options::name_replay(&options)) {
        Ok(shape) => shape,
        Err(error) => return fallback::untyped(function, &error),
    };
    let Some(body) = &function.body else {
        let mut tokens = expand::declaration(&function, &shape);
        if !options.is_empty() && options.to_string() != "replay" {
            let message = "a method without a body has nothing to claim, so these options would be ignored: \
                           write a bare `#[idempotent]` here, or `#[idempotent(replay)]`, and the options on each \
                           implementation";
            tokens.extend(syn::Error::new_spanned(options, message).into_compile_error());
        }
        return tokens;
    };
    let checked = Options::parse(options)
        .and_then(|options| Handler::new(&options, &function.sig, &shape))
        .and_then(|handler| checks::run(handler, &function.sig, &shape, body));
    let (call, replay_secs, questioned) = match checked {
        Ok(checked) => (
            expand::call(&checked, &function.sig, &shape),
            checked.handler.replay_secs,
            checked.questioned,
        ),
        Err(error) => (fallback::call(&error, &shape), None, None),
    };
    expand::handler(
        &function,
        &shape,
        body,
        &call,
        replay_secs,
        questioned.as_ref(),
    )
}
