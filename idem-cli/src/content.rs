//! A stored message's key, headers and body, which are shown only when asked for.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, ensure};
use idem_runtime::dead_letters::Header;
use serde_json::{Value, json};

use crate::console::Report;
use crate::text;

pub struct Content<'a> {
    pub key: Option<&'a [u8]>,
    pub headers: &'a [Header],
    pub body: Option<&'a [u8]>,
}

impl Content<'_> {
    /// Adds it to what else is known of the message. Without `payload`, that is only its sizes.
    pub fn report(
        &self,
        mut fields: Vec<(&str, String)>,
        mut json: Value,
        payload: bool,
    ) -> Report {
        let shown = |bytes: Option<&[u8]>| match bytes {
            None => "(none)".to_owned(),
            Some(bytes) if !payload => format!("({})", text::count(bytes.len() as u64, "byte")),
            Some(bytes) => str::from_utf8(bytes)
                .map_or_else(|_| bytes.escape_ascii().to_string(), str::to_owned),
        };
        let encoded = |bytes: Option<&[u8]>| {
            bytes.map(|bytes| match str::from_utf8(bytes) {
                _ if !payload => json!({ "bytes": bytes.len() }),
                Ok(text) => json!({ "bytes": bytes.len(), "text": text }),
                Err(_) => json!({ "bytes": bytes.len(), "hex": hex::encode(bytes) }),
            })
        };
        let headers = || {
            self.headers
                .iter()
                .map(|it| (&it.name, it.value.as_deref()))
        };

        fields.push(("key", shown(self.key)));
        fields
            .extend(headers().map(|(name, value)| ("header", format!("{name}: {}", shown(value)))));
        fields.push(("body", shown(self.body)));
        let lines = fields
            .iter()
            .map(|(name, value)| format!("{name:10}{value}"));
        let mut lines: Vec<_> = lines.collect();
        if !payload {
            let hint = "--payload shows the key, the header values and the body.";
            lines.extend([String::new(), hint.to_owned()]);
        }

        json["key"] = json!(encoded(self.key));
        json["headers"] = headers()
            .map(|(name, value)| json!({ "name": name, "value": encoded(value) }))
            .collect();
        json["body"] = json!(encoded(self.body));
        Report::new(lines, json)
    }
}

pub fn raw(body: Option<Vec<u8>>) -> Result<Report> {
    ensure!(
        !io::stdout().is_terminal(),
        "--raw does not write to a terminal; send it to a file or a pipe, or use --payload"
    );
    Ok(Report::Raw(
        body.context("it is a tombstone, which has no body")?,
    ))
}
