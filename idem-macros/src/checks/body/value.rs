//! What syntax can tell of a value, and how that carries over to the values made from it.

use crate::checks::text::Text;

/// Each branch that adds to a text can double the number of its forms.
const MOST_TEXTS: usize = 16;

#[derive(Clone)]
pub enum Value {
    Unknown,
    /// An id, or a field of the handler's own key.
    Id,
    /// The whole message.
    Message,
    Unstable(Cause, Extent),
    /// A struct, a tuple or a row, with the fields that are in sight.
    Record(Vec<(String, Value)>),
    /// A pool, or a connection or transaction taken from one.
    Pool,
    /// Any one of these.
    Text(Vec<Text>),
    Query(Query),
}

#[derive(Clone)]
pub struct Query {
    /// Any one of these. Empty if the SQL is out of sight.
    pub sql: Vec<Text>,
    /// For each bound value, whether it [is fresh](Value::is_fresh).
    pub binds: Vec<bool>,
}

/// Why a value may differ at the next delivery.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Hash,
    Random,
    Clock,
    /// Named like a message's content, which may be a struct.
    Payload,
    Serialised,
    Delivery,
    /// The database gave it to a new row.
    Generated,
}

/// How far a value is what its cause made it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    Wholly,
    /// On some paths, as with a fallback.
    Sometimes,
    /// It came from a function that was also given other things, and may be a struct of them.
    Partly,
}

impl Cause {
    /// Content is there to be taken apart, so what a function gets out of it may well be an id.
    fn is_content(self) -> bool {
        matches!(self, Self::Payload | Self::Serialised)
    }
}

impl From<Cause> for Value {
    fn from(cause: Cause) -> Self {
        Self::Unstable(cause, Extent::Wholly)
    }
}

impl Value {
    /// Why it, or anything in it, may differ at the next delivery.
    pub fn cause(&self) -> Option<Cause> {
        match self {
            Self::Unstable(cause, _) => Some(*cause),
            Self::Record(fields) => fields.iter().find_map(|(_, field)| field.cause()),
            _ => None,
        }
    }

    /// Whether it is sure to differ at the next delivery.
    pub fn is_fresh(&self) -> bool {
        matches!(
            self,
            Self::Unstable(Cause::Random | Cause::Clock, Extent::Wholly)
        )
    }

    pub fn texts(&self) -> &[Text] {
        match self {
            Self::Text(texts) => texts,
            _ => &[],
        }
    }

    pub fn field(&self, name: &str) -> Option<Self> {
        let Self::Record(fields) = self else {
            return None;
        };
        let (_, field) = fields.iter().rfind(|(known, _)| known == name)?;
        Some(field.clone())
    }

    pub fn with_field(self, name: String, value: Self) -> Self {
        let mut fields = match self {
            Self::Record(fields) => fields,
            // This stands for the fields that it had before.
            _ => vec![("..".to_owned(), Self::Unknown)],
        };
        fields.retain(|(known, _)| *known != name);
        fields.push((name, value));
        Self::Record(fields)
    }

    /// Any one of `values`, as after a branch. The worst of them counts.
    pub fn either(values: impl IntoIterator<Item = Self>) -> Self {
        let pair = |first: Self, second: Self| match (first, second) {
            (first, second) if first.is_fresh() && second.is_fresh() => first,
            (worse, _) | (_, worse) if worse.cause().is_some() => worse.at_most(Extent::Sometimes),
            (Self::Text(first), Self::Text(second)) => Self::Text(union(first, second)),
            (Self::Query(first), Self::Query(second)) => Self::Query(Query {
                sql: union(first.sql, second.sql),
                binds: Vec::new(),
            }),
            (known @ (Self::Text(_) | Self::Query(_)), _)
            | (_, known @ (Self::Text(_) | Self::Query(_))) => known,
            (Self::Id, Self::Id) => Self::Id,
            (Self::Pool, _) | (_, Self::Pool) => Self::Pool,
            _ => Self::Unknown,
        };
        values.into_iter().reduce(pair).unwrap_or(Self::Unknown)
    }

    /// What a function that is out of sight makes of it.
    pub fn processed(self) -> Self {
        match self {
            Self::Unstable(cause, _) if !cause.is_content() => self,
            _ => Self::Unknown,
        }
    }

    /// One of the things that it holds, if it is a list.
    pub fn element(self) -> Self {
        match self {
            Self::Record(_) | Self::Text(_) | Self::Query(_) => self,
            other => other.processed(),
        }
    }

    /// What a function that is out of sight makes of several values.
    pub fn computed(inputs: Vec<Self>) -> Self {
        let extent = match inputs.len() {
            1 => Extent::Wholly,
            _ => Extent::Partly,
        };
        let mut results = inputs.into_iter().map(Self::processed);
        let unstable = results.find(|result| result.cause().is_some());
        unstable.map_or(Self::Unknown, |result| result.at_most(extent))
    }

    /// It, written out as text.
    pub fn printed(self) -> Self {
        match (self.cause(), self) {
            (Some(Cause::Payload), _) | (_, Self::Message) => Cause::Serialised.into(),
            (Some(cause), Self::Record(_)) => cause.into(),
            (_, other) => other,
        }
    }

    /// It, with `next` written after it. `stand_in` takes the place of a `next` that is out of sight.
    pub fn followed_by(self, next: Self, stand_in: &str) -> Self {
        match (self, next.printed()) {
            (unstable, _) | (_, unstable) if unstable.cause().is_some() => unstable,
            (Self::Text(mut texts), next) => {
                let (added, is_whole) = match next.texts() {
                    [only] => (&*only.value, only.is_whole),
                    _ => (stand_in, false),
                };
                for text in &mut texts {
                    text.value.push_str(added);
                    text.is_whole &= is_whole;
                }
                Self::Text(texts)
            }
            _ => Self::Unknown,
        }
    }

    /// It, where code that is out of sight may add to it.
    pub fn open_ended(mut self) -> Self {
        if let Self::Text(texts) = &mut self {
            for text in texts {
                text.is_whole = false;
            }
        }
        self
    }

    fn at_most(self, limit: Extent) -> Self {
        match self {
            Self::Unstable(cause, extent) => Self::Unstable(cause, extent.max(limit)),
            other => other,
        }
    }
}

fn union(mut texts: Vec<Text>, more: Vec<Text>) -> Vec<Text> {
    for text in more {
        if texts.len() < MOST_TEXTS && texts.iter().all(|known| known.value != text.value) {
            texts.push(text);
        }
    }
    texts
}
