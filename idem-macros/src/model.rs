//! A handler whose options fit each other and its signature.

use proc_macro2::Span;
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::{Error, Ident, LitBool, LitStr, Pat, PatType, Result, Signature};

use crate::options::{self, Options, Setting};
use crate::path::{self, Role, Segment};
use crate::signature::{Shape, bindings, is_named, is_scalar, unwrapped};
use crate::syntax::find_ident;

const DAY_SECS: u64 = 24 * 60 * 60;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strategy {
    DedupTable,
    Versioned,
    Natural,
}

impl Strategy {
    const ALL: [Self; 3] = [Self::DedupTable, Self::Versioned, Self::Natural];

    fn name(self) -> &'static str {
        match self {
            Self::DedupTable => "dedup_table",
            Self::Versioned => "versioned",
            Self::Natural => "natural",
        }
    }

    fn parse(setting: &Setting) -> Result<Self> {
        let name = setting.value.value();
        let found = Self::ALL
            .into_iter()
            .find(|strategy| strategy.name() == name);
        found.ok_or_else(|| {
            options::unknown(
                "strategy",
                &name,
                setting.value.span(),
                &Self::ALL.map(Self::name),
            )
        })
    }
}

/// A path, tied to the variable that it starts from.
pub struct Field {
    pub role: Role,
    /// The option's value, where errors about this field point.
    pub span: Span,
    pub root: Ident,
    pub root_is_option: bool,
    /// The way from the root. Empty if the variable is itself the value.
    pub segments: Vec<Segment>,
}

impl Field {
    /// The path as run-time errors name it.
    pub fn label(&self) -> String {
        match self.segments.as_slice() {
            [] => plain_name(&self.root),
            segments => path::dotted(segments),
        }
    }
}

pub struct Handler {
    /// `None` if it is to be named after its module and function.
    pub name: Option<String>,
    pub strategy: Strategy,
    pub fields: Vec<Field>,
    pub stream: Option<String>,
    pub retention_secs: Option<u64>,
    pub outbound_window_secs: u64,
    /// The option, if it was given.
    pub calls_out: Option<LitBool>,
    pub assume_stable: bool,
    pub assume_safe: bool,
}

impl Handler {
    pub fn new(options: &Options, sig: &Signature, shape: &Shape) -> Result<Self> {
        let (key, strategy_setting) = required(options)?;
        let strategy = Strategy::parse(strategy_setting)?;
        refuse_unused_options(options, strategy)?;
        refuse_generic_message(sig, shape)?;

        let mut lists = vec![(Role::Key, key.value.clone())];
        if strategy == Strategy::Versioned {
            for (role, default) in [(Role::Entity, "entity_id"), (Role::Version, "version")] {
                let given = options
                    .get(role.option())
                    .map(|setting| setting.value.clone());
                lists.push((
                    role,
                    given.unwrap_or_else(|| LitStr::new(default, strategy_setting.value.span())),
                ));
            }
        }
        lists.extend(
            options
                .get("verify")
                .map(|verify| (Role::Verify, verify.value.clone())),
        );

        let seconds = |option, default| {
            options
                .get(option)
                .map_or(Ok(Some(default)), Setting::seconds)
        };
        Ok(Self {
            fields: fields(&lists, sig, shape)?,
            name: name(options, sig)?,
            strategy,
            stream: options
                .get("stream")
                .map(Setting::durable_name)
                .transpose()?,
            retention_secs: seconds("retention", 35 * DAY_SECS)?,
            outbound_window_secs: seconds("outbound_window", DAY_SECS)?
                .unwrap_or(options::LONGEST_SECS),
            calls_out: options.calls_out.clone(),
            assume_stable: assumption(options, "assume_stable")?,
            assume_safe: assumption(options, "assume_safe")?,
        })
    }
}

fn required(options: &Options) -> Result<(&Setting, &Setting)> {
    const KEY: &str =
        "help: add `key = \"event_id\"`, naming the id that the producer gave the message";
    const STRATEGY: &str = "help: add `strategy = \"dedup_table\"`, which suits any handler; \"versioned\" is for \
        messages that carry an entity's whole state, and \"natural\" for writes that are safe to repeat";
    let message = match (options.get("key"), options.get("strategy")) {
        (Some(key), Some(strategy)) => return Ok((key, strategy)),
        (None, Some(_)) => {
            format!("without a `key`, idem cannot tell a copy from a new message\n{KEY}")
        }
        (Some(_), None) => {
            format!("without a `strategy`, idem does not know how to stop a copy\n{STRATEGY}")
        }
        (None, None) => format!("a handler needs a `key` and a `strategy`\n{KEY}\n{STRATEGY}"),
    };
    Err(Error::new(Span::call_site(), message))
}

fn refuse_unused_options(options: &Options, strategy: Strategy) -> Result<()> {
    let owners = [
        ("verify", Strategy::DedupTable),
        ("retention", Strategy::DedupTable),
        ("entity", Strategy::Versioned),
        ("version", Strategy::Versioned),
        ("stream", Strategy::Versioned),
    ];
    for (option, owner) in owners {
        if let Some(setting) = options.get(option).filter(|_| owner != strategy) {
            let (strategy, owner) = (strategy.name(), owner.name());
            let message = format!(
                "`{option}` does nothing under \"{strategy}\", so it would promise what nothing enforces\n\
                 help: remove it, or use `strategy = \"{owner}\"`"
            );
            return Err(Error::new(setting.option.span(), message));
        }
    }
    Ok(())
}

fn refuse_generic_message(sig: &Signature, shape: &Shape) -> Result<()> {
    let is_generic = |ident: &Ident| {
        ident == "impl"
            || sig
                .generics
                .type_params()
                .any(|parameter| parameter.ident == *ident)
            || sig
                .generics
                .const_params()
                .any(|parameter| parameter.ident == *ident)
    };
    match shape.parameters.first() {
        Some(message) if find_ident(message.ty.to_token_stream(), &is_generic).is_some() => {
            Err(Error::new_spanned(
                &message.ty,
                "a handler cannot be generic over its message: all the types would share one set of claims, so of two \
             messages with the same id one would be lost\n\
             help: write a handler for each message type, and let them call one generic function",
            ))
        }
        _ => Ok(()),
    }
}

fn name(options: &Options, sig: &Signature) -> Result<Option<String>> {
    match options.get("name") {
        Some(name) => name.durable_name().map(Some),
        None if sig.receiver().is_some() => {
            let message = format!(
                "a method needs a `name`: the attribute cannot see its type, so every `{0}` in this module would \
                 share one set of claims\nhelp: add a name that will never change, as in `name = \"billing.{0}\"`",
                sig.ident.unraw()
            );
            Err(Error::new(sig.ident.span(), message))
        }
        None => Ok(None),
    }
}

fn assumption(options: &Options, option: &str) -> Result<bool> {
    match options.get(option) {
        Some(reason) if reason.value.value().trim().is_empty() => Err(reason.error(format!(
            "`{option}` switches a check off, so it needs a reason: tell the next reader why this is sound"
        ))),
        reason => Ok(reason.is_some()),
    }
}

fn fields(lists: &[(Role, LitStr)], sig: &Signature, shape: &Shape) -> Result<Vec<Field>> {
    let mut fields: Vec<Field> = Vec::new();
    for (role, list) in lists {
        for segments in path::parse_list(*role, list)? {
            let field = resolve(*role, list.span(), &segments, &fields, sig, shape)?;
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
    let field = |root: &Ident, parameter: Option<&PatType>, segments: &[Segment]| Field {
        role,
        span,
        root: root.clone(),
        root_is_option: parameter
            .is_some_and(|it| matches!(*it.pat, Pat::Ident(_)) && is_named(&it.ty, "Option")),
        segments: segments.to_vec(),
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
    let whole = whole_binding(&message.pat);
    let is_bare_id = is_scalar(unwrapped(&message.ty))
        || earlier
            .iter()
            .any(|field| field.segments.is_empty() && Some(&field.root) == whole);
    let candidates = if rest.is_empty() && !is_bare_id {
        &shape.parameters[..1]
    } else {
        &shape.parameters
    };
    for parameter in candidates.iter().filter(|_| !first.is_call) {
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
        Some(root) if first.is_call || !is_scalar(unwrapped(&message.ty)) => {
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
