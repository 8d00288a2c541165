//! The grammar of `key`, `entity`, `version` and `verify`: lists of field paths, and nothing computed.

use proc_macro2::{Ident, Span};
use syn::ext::IdentExt;
use syn::parse::Parser;
use syn::{Error, Index, LitStr, Member, Result};

use crate::words::{Source, Words};

/// What a path is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Key,
    Entity,
    Version,
    Verify,
}

impl Role {
    pub fn of_option(option: &str) -> Option<Self> {
        [Self::Key, Self::Entity, Self::Version, Self::Verify]
            .into_iter()
            .find(|role| role.option() == option)
    }

    /// The option's name, which is also that of the method of `Call` that takes the value.
    pub fn option(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Entity => "entity",
            Self::Version => "version",
            Self::Verify => "verify",
        }
    }

    /// What happens in production when the value differs between copies of a message.
    pub fn harm(self) -> &'static str {
        match self {
            Self::Key => "the copy would be applied again",
            Self::Entity => "a stale copy would pass for a new entity and be applied",
            Self::Version => "a stale copy could overwrite newer state",
            Self::Verify => "a true copy would fail as a conflict",
        }
    }

    pub fn fix(self) -> &'static str {
        match self {
            Self::Key => {
                "name the id that the producer gave the message, as in `key = \"event_id\"` or `key = \"source, id\"`"
            }
            Self::Entity => "name the id of the thing that changes, as in `entity = \"order_id\"`",
            Self::Version => {
                "name a counter that the producer raises with each change, as in `version = \"revision\"`"
            }
            Self::Verify => {
                "name fields that every copy repeats, as in `verify = \"amount, currency\"`, or the message's parameter for all of it"
            }
        }
    }
}

/// A field, or a call of an accessor without arguments.
#[derive(Clone)]
pub struct Segment {
    pub member: Member,
    pub is_call: bool,
    /// Whether it follows `*`, and so is a field of whichever variant an enum is.
    pub is_shared: bool,
}

impl Segment {
    fn parse(text: &str, is_shared: bool, span: Span) -> Option<Self> {
        let call = text
            .strip_suffix(')')
            .and_then(|rest| rest.trim_end().strip_suffix('('));
        let name = call.unwrap_or(text).trim();
        let member = if name.bytes().all(|byte| byte.is_ascii_digit()) && call.is_none() {
            let index = name.parse().ok().filter(|index| *index < u32::MAX)?;
            Member::Unnamed(Index { index, span })
        } else {
            Member::Named(identifier(name.strip_prefix("r#").unwrap_or(name), span)?)
        };
        let is_named_field = call.is_none() && matches!(member, Member::Named(_)) && name != "self";
        (!is_shared || is_named_field).then_some(Self {
            member,
            is_call: call.is_some(),
            is_shared,
        })
    }

    /// Whether Rust's own `.` reads it, so that it could also name a parameter.
    pub fn is_field(&self) -> bool {
        !self.is_call && !self.is_shared
    }

    pub fn name(&self) -> String {
        match &self.member {
            Member::Named(name) => name.unraw().to_string(),
            Member::Unnamed(position) => position.index.to_string(),
        }
    }
}

/// `name` as an identifier. A keyword becomes a raw one, since fields called `type` or `ref` are common.
fn identifier(name: &str, span: Span) -> Option<Ident> {
    if !name.chars().all(|c| c.is_alphanumeric() || c == '_') {
        return None;
    }
    let mut ident = match name {
        "self" => Ident::parse_any.parse_str(name).ok()?,
        "_" | "Self" | "crate" | "super" | "true" | "false" => return None,
        _ if name.starts_with(char::is_numeric) => return None,
        _ => syn::parse_str(name)
            .or_else(|_| syn::parse_str(&format!("r#{name}")))
            .ok()?,
    };
    ident.set_span(span);
    Some(ident)
}

/// Segments as they are written: `meta.id()`. Any `*` is left out, so that a struct can become an enum.
pub fn dotted(segments: &[Segment]) -> String {
    let written = |segment: &Segment| segment.name() + if segment.is_call { "()" } else { "" };
    segments.iter().map(written).collect::<Vec<_>>().join(".")
}

/// The paths in `list`, of which there is at least one. None of them is empty.
pub fn parse_list(role: Role, list: &LitStr) -> Result<Vec<Vec<Segment>>> {
    let (text, span) = (list.value(), list.span());
    let text = text.trim();
    let text = text.strip_suffix(',').unwrap_or(text);
    if text.split(',').any(|part| part.trim().is_empty()) {
        let message = format!("`{}` lacks a field name: {}", role.option(), role.fix());
        return Err(Error::new(span, message));
    }
    paths(text, span).map_err(|source| Error::new(span, explain(role, text, source)))
}

fn parse(text: &str, span: Span) -> Option<Vec<Segment>> {
    let (mut names, mut segments) = (text.split('.').map(str::trim), Vec::new());
    while let Some(name) = names.next() {
        segments.push(match name {
            "*" => Segment::parse(names.next()?, true, span)?,
            _ => Segment::parse(name, false, span)?,
        });
    }
    // `42` and `1.5` are literals, but `0` and `0.id` are fields of a tuple.
    let is_position = |segment: &Segment| matches!(segment.member, Member::Unnamed(_));
    let is_literal = segments.iter().all(is_position) && text.trim().len() > 1;
    (!is_literal).then_some(segments)
}

/// Why `text` is refused whatever the user assumes, unless it is a list of paths.
pub fn why_computed(role: Role, text: &str) -> Option<String> {
    paths(text, Span::call_site())
        .err()
        .map(|source| explain(role, text, source))
}

/// The paths in `text`, or else what it computes, if that can be told.
fn paths(text: &str, span: Span) -> std::result::Result<Vec<Vec<Segment>>, Option<Source>> {
    let paths: Option<Vec<_>> = text.split(',').map(|part| parse(part, span)).collect();
    let paths = paths.ok_or_else(|| source_in_code(text))?;
    let mut calls = paths.iter().flatten().filter(|segment| segment.is_call);
    match calls.find_map(|call| Source::of_call(&call.name())) {
        None => Ok(paths),
        source => Err(source),
    }
}

fn explain(role: Role, text: &str, source: Option<Source>) -> String {
    let (option, harm, fix) = (role.option(), role.harm(), role.fix());
    let problem = match source {
        Some(Source::Hash) if role == Role::Key => "is a hash: a copy that the producer serialised anew or gave \
            one more field would be applied again, and of two messages with equal content one would be lost"
            .to_owned(),
        Some(Source::Hash) => format!("is a hash, which changes when the producer serialises a copy anew, so {harm}"),
        Some(Source::Random) => format!("is a random value, which is new at each delivery, so {harm}"),
        Some(Source::Clock) => format!("reads the clock, which has moved on by the next delivery, so {harm}"),
        Some(Source::Serialised) => {
            format!("is a serialised value, which changes with the order and number of its fields, so {harm}")
        }
        None if syn::parse_str::<syn::Lit>(text).is_ok() => {
            "is a constant, so it cannot tell one message from the next".to_owned()
        }
        None => format!("is not a field of the message, and whenever a computed value changes, {harm}"),
    };
    format!("this `{option}` {problem}\nhelp: {fix}")
}

/// The worst thing that `code` mentions: `sha256(to_vec(event))` is a hash before it is a serialisation.
fn source_in_code(code: &str) -> Option<Source> {
    let names = code.split(|c: char| !(c.is_alphanumeric() || "_: ".contains(c)));
    let found: Vec<_> = names.filter_map(Source::of_call).collect();
    let debug_format = Words::of(code).has("format") && code.contains("?}");
    [
        Source::Random,
        Source::Clock,
        Source::Hash,
        Source::Serialised,
    ]
    .into_iter()
    .find(|source| found.contains(source))
    .or(debug_format.then_some(Source::Serialised))
}
