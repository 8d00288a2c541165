//! A message to publish, and what makes one unfit.

use std::fmt::{self, Display};
use std::slice;

use serde::Serialize;
use uuid::Uuid;

use crate::identity::{Quoted, digest};
use crate::tables::Header;
use crate::tables::outbox::insert::NewRow;
use crate::{Error, ErrorKind, Result};

/// The header in which a relay sends a message's id.
pub const ID_HEADER: &str = "idem-id";
/// The header in which a relay sends a message's key, since not every broker has a field for one.
pub const KEY_HEADER: &str = "idem-key";

/// Within what every database takes in one statement, and a consumer takes by default.
const MESSAGE_BYTES: usize = 4_000_000;
/// For a destination, a key or a header's name. AMQP takes no more.
const NAME_BYTES: usize = 255;

/// A message for [`Tx::publish`](crate::Tx::publish) or [`Store::publish`](crate::Store::publish).
/// Its `Debug` output leaves out the key, headers and body.
#[derive(Clone)]
#[must_use = "a message goes nowhere until it is published"]
pub struct Outgoing {
    destination: String,
    key: Option<String>,
    headers: Vec<Header>,
    body: Vec<u8>,
}

impl Outgoing {
    /// A message for the relay that serves `destination`.
    pub fn new(destination: impl Into<String>, body: impl Into<Vec<u8>>) -> Self {
        Self {
            destination: destination.into(),
            key: None,
            headers: Vec::new(),
            body: body.into(),
        }
    }

    /// The same, with `value` as JSON.
    ///
    /// # Errors
    ///
    /// If `value` has no JSON form.
    pub fn json(destination: impl Into<String>, value: &(impl Serialize + ?Sized)) -> Result<Self> {
        let body = serde_json::to_vec(value)
            .map_err(|error| misuse(format!("an outgoing message has no JSON form: {error}")))?;
        Ok(Self::new(destination, body))
    }

    /// Sets the key that orders it, such as the id of the order that it is about. Messages with no
    /// key are sent in any order.
    pub fn with_key(mut self, key: impl Display) -> Self {
        self.key = Some(key.to_string());
        self
    }

    /// Adds a header.
    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push(Header::new(name, value));
        self
    }

    /// Its row, as yet with no id.
    pub(super) fn into_row(self) -> Result<NewRow> {
        let destination = destination_id(&self.destination)?;
        #[cfg_attr(not(feature = "opentelemetry"), expect(unused_mut))]
        let mut row = NewRow {
            destination,
            id: Uuid::nil(),
            name: self.destination,
            key: self.key,
            headers: self.headers,
            body: self.body,
        };
        #[cfg(feature = "opentelemetry")]
        super::trace::add_context(&mut row.headers);
        match flaw(&row) {
            None => Ok(row),
            Some(flaw) => Err(misuse(format!(
                "a message for {:?} cannot be published: {flaw}",
                row.name
            ))),
        }
    }
}

impl fmt::Debug for Outgoing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outgoing")
            .field("destination", &self.destination)
            .finish_non_exhaustive()
    }
}

pub(super) fn destination_id(name: &str) -> Result<i64> {
    if is_name(name) {
        return Ok(digest::destination_id(name));
    }
    Err(misuse(format!(
        "{} cannot name a destination; give 1 to {NAME_BYTES} bytes, with no control character, and no space at \
         either end",
        Quoted(slice::from_ref(&name.to_owned()))
    )))
}

fn flaw(row: &NewRow) -> Option<String> {
    if row.key.as_deref().is_some_and(|key| !is_name(key)) {
        return Some(format!(
            "its key must have 1 to {NAME_BYTES} bytes, with no control character, and no space at either end"
        ));
    }
    for Header { name, .. } in &row.headers {
        let is_token = name.bytes().all(|it| it.is_ascii_graphic() && it != b':');
        let shown = Quoted(slice::from_ref(name));
        if !is_token || !is_name(name) {
            return Some(format!(
                "{shown} cannot name a header; give 1 to {NAME_BYTES} ASCII characters, with no space or colon"
            ));
        }
        if name.eq_ignore_ascii_case(ID_HEADER) || name.eq_ignore_ascii_case(KEY_HEADER) {
            return Some(format!("the relay sets the header {shown}; leave it out"));
        }
    }
    let size = row.content_size();
    (size > MESSAGE_BYTES).then(|| {
        format!(
            "it has {size} bytes, and the limit is {MESSAGE_BYTES}; store the content, and publish where it is"
        )
    })
}

/// Whether text survives a header, where a line break would end it and spaces are trimmed.
fn is_name(text: &str) -> bool {
    (1..=NAME_BYTES).contains(&text.len())
        && text.trim() == text
        && !text.contains(char::is_control)
}

pub(super) fn misuse(message: String) -> Error {
    Error::new(ErrorKind::Misuse, message)
}
