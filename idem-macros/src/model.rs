//! A handler whose options fit each other and its signature.

use proc_macro2::Span;
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::{Error, Ident, LitBool, LitStr, Result, Signature};

use crate::field::{Field, fields};
use crate::options::{self, Options, Setting};
use crate::path::Role;
use crate::reading::Reading;
use crate::signature::Shape;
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

pub struct Handler {
    /// `None` if it is to be named after its module and function.
    pub name: Option<String>,
    pub strategy: Strategy,
    pub fields: Vec<Field>,
    pub stream: Option<String>,
    pub retention_secs: Option<u64>,
    /// With `replay`, how long a reply is kept; `None` is forever.
    pub replay_secs: Option<u64>,
    pub outbound_window_secs: u64,
    pub acknowledge: Option<String>,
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
        let retention_secs = seconds("retention", 35 * DAY_SECS)?;
        let fields = fields(&lists, sig, shape)?;
        refuse_unseen_ties(&fields)?;
        Ok(Self {
            fields,
            name: name(options, sig)?,
            strategy,
            stream: options
                .get("stream")
                .map(Setting::durable_name)
                .transpose()?,
            retention_secs,
            replay_secs: replay_secs(options, retention_secs)?,
            outbound_window_secs: seconds("outbound_window", DAY_SECS)?
                .unwrap_or(options::LONGEST_SECS),
            acknowledge: options.get("acknowledge").map(|it| it.value.value()),
            calls_out: options.calls_out.clone(),
            assume_stable: assumption(options, "assume_stable")?,
            assume_safe: assumption(options, "assume_safe")?,
        })
    }

    pub fn fields(&self, role: Role) -> impl Iterator<Item = &Field> {
        self.fields.iter().filter(move |field| field.role == role)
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
    use Strategy::{DedupTable, Versioned};
    let owners: [(_, &[_]); _] = [
        ("verify", &[DedupTable, Versioned]),
        ("retention", &[DedupTable]),
        ("replay", &[DedupTable]),
        ("entity", &[Versioned]),
        ("version", &[Versioned]),
        ("stream", &[Versioned]),
    ];
    for (option, owners) in owners {
        if let Some(setting) = options.get(option).filter(|_| !owners.contains(&strategy)) {
            let (strategy, owner) = (strategy.name(), owners[0].name());
            let message = format!(
                "`{option}` does nothing under \"{strategy}\", so it would promise what nothing enforces\n\
                 help: remove it, or use `strategy = \"{owner}\"`"
            );
            return Err(Error::new(setting.option.span(), message));
        }
    }
    Ok(())
}

/// Times tie whatever the producer intends, so `assume_stable` is no way out.
fn refuse_unseen_ties(fields: &[Field]) -> Result<()> {
    let (keys, others): (Vec<_>, Vec<_>) = fields.iter().partition(|it| it.role == Role::Key);
    let is_repeated = |key: &&Field| {
        let mut others = others.iter();
        others.any(|other| other.root == key.root && other.label() == key.label())
    };
    let by_time = fields
        .iter()
        .any(|it| it.reading.is_some_and(Reading::is_time));
    let verifies = fields.iter().any(|it| it.role == Role::Verify);
    if by_time && !verifies && keys.iter().all(is_repeated) {
        return Err(Error::new(
            keys[0].span,
            "this `key` only repeats `entity` and `version`, so of two changes at one time the second would pass \
             for a copy and be lost\n\
             help: name the message's parameter in `verify`, as in `verify = \"event\"`, or key on the message's own id",
        ));
    }
    Ok(())
}

fn replay_secs(options: &Options, retention_secs: Option<u64>) -> Result<Option<u64>> {
    let Some(replay) = options.get("replay") else {
        return Ok(None);
    };
    let secs = replay.seconds()?;
    if secs.unwrap_or(u64::MAX) <= retention_secs.unwrap_or(u64::MAX) {
        return Ok(secs);
    }
    let retention = options.get("retention").map_or_else(
        || "35 days unless it is given".to_owned(),
        |retention| format!("{:?}", retention.value.value()),
    );
    Err(replay.error(format!(
        "`replay` is longer than `retention`, which is {retention}: once its claim is pruned, a repeat would \
         apply again instead of getting the reply\nhelp: shorten `replay`, or write `retention = {:?}`",
        replay.value.value()
    )))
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
