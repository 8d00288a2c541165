//! Reads `name = value` pairs. What they mean together is for the model to decide.

use std::time::Duration;

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Expr, Ident, Lit, LitBool, LitStr, Result, Token};

use crate::path::{self, Role};

/// Every option that takes a string, with a value to show in messages.
const OPTIONS: [(&str, &str); 13] = [
    ("key", "event_id"),
    ("strategy", "dedup_table"),
    ("name", "billing.charge"),
    ("verify", "amount, currency"),
    ("entity", "order_id"),
    ("version", "version"),
    ("stream", "orders"),
    ("retention", "35d"),
    ("replay", "24h"),
    ("outbound_window", "24h"),
    ("acknowledge", "what the error at start-up gives"),
    ("assume_stable", "why the key is an id"),
    ("assume_safe", "why the body is safe to repeat"),
];

/// The one option that takes `true` or `false`.
const CALLS_OUT: &str = "calls_out";

/// Longer spans would overflow the databases' date arithmetic.
pub const LONGEST_SECS: u64 = 100 * 366 * 24 * 60 * 60;

pub struct Setting {
    pub option: Ident,
    pub value: LitStr,
}

#[derive(Default)]
pub struct Options {
    settings: Vec<Setting>,
    pub calls_out: Option<LitBool>,
}

impl Options {
    pub fn parse(tokens: TokenStream) -> Result<Self> {
        let parser = |input: ParseStream| {
            let mut options = Self::default();
            while !input.is_empty() {
                options.parse_next(input)?;
                if !input.is_empty() {
                    input.parse::<Token![,]>()?;
                }
            }
            Ok(options)
        };
        parser.parse2(tokens)
    }

    /// Whether `tokens` name `replay`, which decides the signature even if they hold a mistake.
    pub fn name_replay(tokens: &TokenStream) -> bool {
        let mut tokens = tokens.clone().into_iter();
        tokens.any(|token| matches!(token, TokenTree::Ident(name) if name == "replay"))
    }

    pub fn get(&self, option: &str) -> Option<&Setting> {
        self.settings
            .iter()
            .find(|setting| setting.option == option)
    }

    fn parse_next(&mut self, input: ParseStream) -> Result<()> {
        let option = input.call(Ident::parse_any).map_err(|error| {
            let message = "expected an option, as in `key = \"event_id\"`; \
                           several fields go in one string, as in `key = \"source, id\"`";
            Error::new(error.span(), message)
        })?;
        let is_repeated = if option == CALLS_OUT {
            self.calls_out.replace(flag(&option, input)?).is_some()
        } else {
            let is_repeated = self.get(&option.to_string()).is_some();
            self.settings.push(Setting::parse(option.clone(), input)?);
            is_repeated
        };
        if is_repeated {
            return Err(repeated(&option));
        }
        Ok(())
    }
}

impl Setting {
    fn parse(option: Ident, input: ParseStream) -> Result<Self> {
        let name = option.to_string();
        let Some((_, example)) = OPTIONS.iter().find(|(known, _)| *known == name) else {
            let mut known = OPTIONS.map(|(known, _)| known).to_vec();
            known.push(CALLS_OUT);
            return Err(unknown("option", &name, option.span(), &known));
        };
        let takes_a_string = format!("`{name}` takes a string, as in `{name} = \"{example}\"`");
        let Ok(value) = input
            .parse::<Token![=]>()
            .and_then(|_| input.parse::<Expr>())
        else {
            return Err(Error::new(option.span(), takes_a_string));
        };
        if let Some(value) = string(&value) {
            return Ok(Self { option, value });
        }
        // Quotes would not mend `key = hash(event)`, so say at once what is wrong with it.
        let computed = Role::of_option(&name)
            .filter(|_| !matches!(value, Expr::Array(_) | Expr::Tuple(_)))
            .and_then(|role| path::why_computed(role, &value.to_token_stream().to_string()));
        Err(Error::new_spanned(
            value,
            computed.unwrap_or(takes_a_string),
        ))
    }

    pub fn error(&self, message: impl std::fmt::Display) -> Error {
        Error::new(self.value.span(), message)
    }

    /// The value as whole seconds, or `None` for `"forever"`.
    pub fn seconds(&self) -> Result<Option<u64>> {
        let (option, text) = (&self.option, self.value.value());
        if text == "forever" {
            return Ok(None);
        }
        let duration = humantime::parse_duration(&text).map_err(|_| {
            self.error(format!(
                "{text:?} is not a duration: give `{option}` a number and a unit, \
                 as in \"90min\", \"24h\" or \"35d\", or \"forever\""
            ))
        })?;
        if duration < Duration::from_secs(1) {
            return Err(self.error(format!(
                "`{option}` is under a second, so it would be over before any redelivery: \
                 give a longer time, as in \"24h\""
            )));
        }
        if duration > Duration::from_secs(LONGEST_SECS) {
            return Err(self.error(format!("`{option}` is over 100 years: write \"forever\"")));
        }
        Ok(Some(
            duration.as_secs() + u64::from(duration.subsec_nanos() > 0),
        ))
    }

    /// The value as the durable name of a handler or a stream.
    pub fn durable_name(&self) -> Result<String> {
        let name = self.value.value();
        if name.is_empty() || name.trim() != name || name.contains(char::is_control) {
            return Err(self.error(format!(
                "`{}` is stored for good and typed by operators, so it cannot be empty, start or end \
                 with a space, or hold control characters: write something like \"billing.charge\"",
                self.option
            )));
        }
        Ok(name)
    }
}

fn flag(option: &Ident, input: ParseStream) -> Result<LitBool> {
    let value = input.parse::<Token![=]>().and_then(|_| input.parse());
    value.map_err(|_| {
        let message =
            format!("`{option}` takes `true` or `false`, without quotes, as in `{option} = true`");
        Error::new(option.span(), message)
    })
}

fn repeated(option: &Ident) -> Error {
    let fix = match Role::of_option(&option.to_string()) {
        Some(_) => format!("list the fields in one string, as in `{option} = \"first, second\"`"),
        None => "remove one".to_owned(),
    };
    Error::new(option.span(), format!("`{option}` is given twice: {fix}"))
}

pub fn string(value: &Expr) -> Option<LitStr> {
    match value {
        Expr::Group(group) => string(&group.expr),
        Expr::Lit(literal) => match &literal.lit {
            Lit::Str(text) => Some(text.clone()),
            _ => None,
        },
        _ => None,
    }
}

/// The error for a word that is not among the `known`, with the nearest one if any is near.
pub fn unknown(what: &str, word: &str, span: Span, known: &[&str]) -> Error {
    let lower = word.to_lowercase();
    let nearest = known
        .iter()
        .map(|known| (strsim::jaro_winkler(&lower, known), known))
        .filter(|(likeness, _)| *likeness > 0.75)
        .max_by(|(a, _), (b, _)| a.total_cmp(b));
    let fix = match nearest {
        Some((_, nearest)) => format!("did you mean `{nearest}`?"),
        None => format!("expected one of `{}`", known.join("`, `")),
    };
    Error::new(
        span,
        format!("unknown {what} `{}`: {fix}", word.escape_debug()),
    )
}
