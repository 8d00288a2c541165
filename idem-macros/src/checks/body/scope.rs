//! The variables of a body, and what their names and those of fields say.

use quote::ToTokens;
use syn::ext::IdentExt;
use syn::{Member, Pat, PatType};

use super::value::{Cause, Value};
use crate::checks::names::{Suspect, is_id, suspect};
use crate::signature::{bindings, unwrapped};
use crate::syntax::{find_ident, last_segment};
use crate::words::Words;

const COLLECTIONS: &str = "hash_map hash_set";

pub struct Scope {
    /// Innermost last.
    variables: Vec<(String, Value)>,
    /// Where the innermost block's variables start.
    block: usize,
    /// The names in the handler's own key, entity and version, which have been checked or vouched for.
    identity: Vec<String>,
}

impl Scope {
    pub fn new(identity: Vec<String>) -> Self {
        Self {
            variables: Vec::new(),
            block: 0,
            identity,
        }
    }

    /// Starts a block. Returns what [`leave`](Self::leave) takes.
    pub fn enter(&mut self) -> usize {
        std::mem::replace(&mut self.block, self.variables.len())
    }

    pub fn leave(&mut self, outer: usize) {
        self.variables.truncate(self.block);
        self.block = outer;
    }

    pub fn get(&self, name: &str) -> Option<Value> {
        let (_, value) = self.variables.iter().rfind(|(known, _)| known == name)?;
        Some(value.clone())
    }

    /// A variable's name counts only where its value says nothing. An `offset` of its own is for paging.
    pub fn declare(&mut self, name: String, value: Value) {
        let value = match value {
            Value::Unknown => match self.named(&name) {
                Value::Unstable(cause, _) if cause != Cause::Hash => Value::Unknown,
                named => named,
            },
            known => known,
        };
        self.variables.push((name, value));
    }

    pub fn set(&mut self, name: &str, value: Value) {
        if let Some((_, known)) = self.variables.iter_mut().rfind(|(known, _)| known == name) {
            *known = value;
        }
    }

    /// An assignment in an inner block may not run, and then the old value stays.
    pub fn assign(&mut self, name: &str, value: Value) {
        let is_own = self.variables[self.block..].iter().any(|it| it.0 == name);
        let old = self.get(name).filter(|_| !is_own);
        self.set(name, Value::either(old.into_iter().chain([value])));
    }

    pub fn bind_parameter(&mut self, parameter: &PatType) {
        let is_pool = |ty: &syn::Ident| ty.to_string().ends_with("Pool");
        if find_ident(parameter.ty.to_token_stream(), &is_pool).is_some() {
            self.bind(&parameter.pat, Value::Pool);
        } else if let Pat::Ident(binding) = &*parameter.pat {
            let name = binding.ident.unraw().to_string();
            let is_hash = |ty: &syn::PathSegment| {
                let words = Words::of(&ty.ident.to_string());
                words.has_hash() && !words.has(COLLECTIONS)
            };
            let ty = last_segment(unwrapped(&parameter.ty));
            let value = if ty.is_some_and(is_hash) && !self.identity.contains(&name) {
                Cause::Hash.into()
            } else {
                self.named(&name)
            };
            self.variables.push((name, value));
        } else {
            self.bind(&parameter.pat, Value::Unknown);
        }
    }

    /// Gives each variable of `pattern` its part of `value`.
    pub fn bind(&mut self, pattern: &Pat, value: Value) {
        match pattern {
            Pat::Ident(binding) => {
                let value = match binding.mutability {
                    Some(_) => value.open_ended(),
                    None => value,
                };
                self.declare(binding.ident.unraw().to_string(), value);
            }
            Pat::Guard(syn::PatGuard { pat, .. })
            | Pat::Paren(syn::PatParen { pat, .. })
            | Pat::Reference(syn::PatReference { pat, .. })
            | Pat::Type(PatType { pat, .. }) => self.bind(pat, value),
            Pat::TupleStruct(wrapper)
                if wrapper.elems.len() == 1 && !wrapper.path.is_ident("Err") =>
            {
                let inside = match value {
                    Value::Message if !wrapper.path.is_ident("Some") => Value::Unknown,
                    other => other,
                };
                self.bind(&wrapper.elems[0], inside);
            }
            Pat::Tuple(tuple) if !tuple.elems.iter().any(|it| matches!(it, Pat::Rest(_))) => {
                for (at, element) in tuple.elems.iter().enumerate() {
                    let part = value.field(&at.to_string());
                    self.bind(element, part.unwrap_or(Value::Unknown));
                }
            }
            Pat::Struct(record) => {
                for field in &record.fields {
                    self.bind(&field.pat, self.field(&value, &field.member));
                }
            }
            _ => {
                for binding in bindings(pattern) {
                    self.declare(binding.ident.unraw().to_string(), Value::Unknown);
                }
            }
        }
    }

    pub fn field(&self, owner: &Value, member: &Member) -> Value {
        let name = member_name(member);
        match (owner.field(&name), member) {
            (Some(Value::Unknown) | None, Member::Named(_)) => match (self.named(&name), owner) {
                // `received_at.seconds` is as bad as `received_at`.
                (Value::Unknown, Value::Unstable(Cause::Delivery, _)) => owner.clone(),
                (named, _) => named,
            },
            (None, Member::Unnamed(_)) if matches!(owner, Value::Id) => Value::Id,
            (None, Member::Unnamed(_)) => owner.clone().processed(),
            (Some(field), _) => field,
        }
    }

    /// What a field, a parameter or an accessor called `name` holds.
    pub fn named(&self, name: &str) -> Value {
        if self.identity.iter().any(|part| part == name) {
            return Value::Id;
        }
        let words = Words::of(name);
        match suspect(&words) {
            _ if words.ends_in("pool") => Value::Pool,
            Some(Suspect::Hash) if !words.has(COLLECTIONS) => Cause::Hash.into(),
            Some(Suspect::Delivery) => Cause::Delivery.into(),
            // An id has `raw` and `bytes` too.
            Some(Suspect::Payload) if !words.ends_in("raw bytes") => Cause::Payload.into(),
            _ if is_id(&words) => Value::Id,
            // The producer wrote the message's times, so every copy repeats them.
            _ => Value::Unknown,
        }
    }
}

pub fn member_name(member: &Member) -> String {
    match member {
        Member::Named(name) => name.unraw().to_string(),
        Member::Unnamed(position) => position.index.to_string(),
    }
}
