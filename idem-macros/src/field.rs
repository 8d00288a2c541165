//! Ties each path in the options to the parameter that it starts from.

use proc_macro2::Span;
use syn::ext::IdentExt;
use syn::{Error, Ident, LitStr, Pat, PatType, Result, Signature};

use crate::path::{self, Role, Segment};
use crate::reading::{self, Reading};
use crate::signature::{Shape, bindings, is_named, is_scalar, unwrapped};

/// A path, tied to the variable that it starts from.
pub struct Field {
    pub role: Role,
    /// The option's value, where errors about this field point.
    pub span: Span,
    pub root: Ident,
    pub root_is_message: bool,
    pub root_is_option: bool,
    /// The way from the root. Empty if the variable is itself the value.
    pub segments: Vec<Segment>,
    pub reading: Option<Reading>,
}

impl Field {
    /// The path as run-time errors name it.
    pub fn label(&self) -> String {
        match self.segments.as_slice() {
            [] => plain_name(&self.root),
            segments => path::dotted(segments),
        }
    }

    /// The path as start-up compares it between deploys: as written, less any name of the message before it.
    pub fn stored_path(&self) -> String {
        let path = if self.root_is_message || self.segments.is_empty() {
            self.label()
        } else {
            format!("{}.{}", plain_name(&self.root), self.label())
        };
        match self.reading.filter(|it| it.changes_the_number()) {
            Some(reading) => format!("{path} as {}", reading.name()),
            None => path,
        }
    }
}

pub fn fields(lists: &[(Role, LitStr)], sig: &Signature, shape: &Shape) -> Result<Vec<Field>> {
    let mut fields: Vec<Field> = Vec::new();
    for (role, list) in lists {
        let (paths, readings) = reading::split(*role, list)?;
        for (segments, reading) in path::parse_list(*role, &paths)?.iter().zip(readings) {
            let mut field = resolve(*role, list.span(), segments, &fields, sig, shape)?;
            field.reading = reading;
            let is_same = |other: &Field| {
                other.role == *role && other.root == field.root && other.label() == field.label()
            };
            if fields.iter().any(is_same) {
                let (option, label) = (role.option(), field.label());
                let message = format!(
                    "`{option}` names `{label}` twice: remove one, or name the field that was meant"
                );
                return Err(Error::new(list.span(), message));
            }
            fields.push(field);
        }
    }
    Ok(fields)
}

/// Finds the variable that a path starts from.
fn resolve(
    role: Role,
    span: Span,
    segments: &[Segment],
    earlier: &[Field],
    sig: &Signature,
    shape: &Shape,
) -> Result<Field> {
    let whole = shape
        .parameters
        .first()
        .and_then(|message| whole_binding(&message.pat));
    let field = |root: &Ident, parameter: Option<&PatType>, segments: &[Segment]| Field {
        role,
        span,
        root: root.clone(),
        root_is_message: Some(root) == whole,
        root_is_option: parameter
            .is_some_and(|it| matches!(*it.pat, Pat::Ident(_)) && is_named(&it.ty, "Option")),
        segments: segments.to_vec(),
        reading: None,
    };
    let (first, rest) = (&segments[0], &segments[1..]);
    let (option, written) = (role.option(), path::dotted(segments));
    if first.name() == "self" {
        return match sig.receiver() {
            Some(receiver) => Ok(field(&receiver.self_token.into(), None, rest)),
            None => Err(Error::new(
                span,
                format!("this function has no `self`\nhelp: {}", role.fix()),
            )),
        };
    }
    let Some(message) = shape.parameters.first() else {
        let problem = format!(
            "there is no message to take `{written}` from\nhelp: add it after the `Tx` parameter, as in `event: &Event`"
        );
        return Err(Error::new(span, problem));
    };
    // A handler that takes a bare id first has its message spread over its parameters.
    let is_bare_id = is_scalar(unwrapped(&message.ty))
        || earlier
            .iter()
            .any(|field| field.segments.is_empty() && Some(&field.root) == whole);
    let candidates = if rest.is_empty() && !is_bare_id {
        &shape.parameters[..1]
    } else {
        &shape.parameters
    };
    for parameter in candidates.iter().filter(|_| first.is_field()) {
        let is_named =
            |root: &Ident| root.unraw() == first.name() || plain_name(root) == first.name();
        let mut variables = bindings(&parameter.pat)
            .into_iter()
            .map(|binding| &binding.ident);
        if let Some(root) = variables.find(|root| is_named(root)) {
            return Ok(field(root, Some(parameter), rest));
        }
    }
    let problem = match whole {
        Some(root) if !first.is_field() || !is_scalar(unwrapped(&message.ty)) => {
            return Ok(field(root, Some(message), segments));
        }
        Some(root) => format!(
            "the message is the first parameter after `Tx`, and `{root}` has no field `{written}`\n\
             help: put the message first; only if `{root}` is itself what was meant, write `{option} = \"{root}\"`"
        ),
        None => format!(
            "the message's pattern does not bind `{}`\nhelp: bind it there, or take the message whole",
            first.name()
        ),
    };
    Err(Error::new(span, problem))
}

/// The variable that holds the whole message: `event` in `event`, `&event` and `Json(event)`.
fn whole_binding(pattern: &Pat) -> Option<&Ident> {
    match pattern {
        Pat::Ident(binding) => Some(&binding.ident),
        Pat::Reference(reference) => whole_binding(&reference.pat),
        Pat::TupleStruct(wrapper) if wrapper.elems.len() == 1 => whole_binding(&wrapper.elems[0]),
        _ => None,
    }
}

/// A variable's name without the underscore that marks it as unused by the body.
fn plain_name(variable: &Ident) -> String {
    variable
        .unraw()
        .to_string()
        .trim_start_matches('_')
        .to_owned()
}
