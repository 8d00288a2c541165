//! One spelling for JSON texts that differ only in spacing, member order or escapes.
//!
//! `serde_json::Value` will not do. It rounds numbers, so two amounts could become one; it drops a
//! repeated member; and a feature in any other crate changes its order.

use std::borrow::Cow;

use serde::de::IgnoredAny;

use super::Problem;

const DEEPEST: usize = 64;

/// `None` if `body` is not JSON.
pub(super) fn canonical(body: &[u8]) -> Result<Option<String>, Problem> {
    let is_json = |text: &&str| serde_json::from_str::<IgnoredAny>(text).is_ok();
    let Some(text) = str::from_utf8(body).ok().filter(is_json) else {
        return Ok(None);
    };
    let (mut tokens, mut canonical) = (Tokens(text), String::with_capacity(text.len()));
    write_value(tokens.next(), &mut tokens, 0, &mut canonical)?;
    Ok(Some(canonical))
}

/// Writes the value that begins with `first`, inside `depth` arrays and objects.
fn write_value(
    first: &str,
    tokens: &mut Tokens,
    depth: usize,
    out: &mut String,
) -> Result<(), Problem> {
    match first {
        "[" | "{" if depth == DEEPEST => return Err(Problem::BodyTooDeep),
        "[" => {
            out.push('[');
            while let Some(item) = tokens.next_before("]") {
                separate(out);
                write_value(item, tokens, depth + 1, out)?;
            }
            out.push(']');
        }
        "{" => {
            let mut members = Vec::new();
            while let Some(name) = tokens.next_before("}") {
                let mut value = String::new();
                write_value(tokens.next(), tokens, depth + 1, &mut value)?;
                members.push((respelt(name), value));
            }
            // A stable sort, since the order of a repeated name decides its value.
            members.sort_by(|(one, _), (other, _)| one.cmp(other));
            out.push('{');
            for (name, value) in &members {
                separate(out);
                out.extend([name, ":", value]);
            }
            out.push('}');
        }
        scalar => out.push_str(&respelt(scalar)),
    }
    Ok(())
}

fn separate(out: &mut String) {
    if !out.ends_with(['[', '{']) {
        out.push(',');
    }
}

/// A string with only the escapes that it needs. One with half a surrogate pair stays as it is.
fn respelt(scalar: &str) -> Cow<'_, str> {
    if !scalar.contains('\\') {
        return scalar.into();
    }
    let text = serde_json::from_str::<String>(scalar);
    let respelt = text.and_then(|text| serde_json::to_string(&text));
    respelt.map_or(scalar.into(), Cow::Owned)
}

/// The brackets and scalars in the rest of a text that is known to be JSON.
struct Tokens<'a>(&'a str);

impl<'a> Tokens<'a> {
    fn next(&mut self) -> &'a str {
        let is_gap = |c: char| c.is_ascii_whitespace() || c == ',' || c == ':';
        let text = self.0.trim_start_matches(is_gap);
        let length = match text.as_bytes() {
            [b'[' | b']' | b'{' | b'}', ..] => Some(1),
            [b'"', rest @ ..] => {
                let mut is_escaped = false;
                let closes = |&byte: &u8| {
                    let closes = byte == b'"' && !is_escaped;
                    is_escaped = byte == b'\\' && !is_escaped;
                    closes
                };
                rest.iter().position(closes).map(|at| at + 2)
            }
            _ => text.find(|c| is_gap(c) || c == ']' || c == '}'),
        };
        let (token, rest) = text.split_at(length.unwrap_or(text.len()));
        self.0 = rest;
        token
    }

    fn next_before(&mut self, end: &str) -> Option<&'a str> {
        Some(self.next()).filter(|token| *token != end)
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Write;

    use fastrand::Rng;
    use serde_json::{Value, json};

    use super::*;

    fn of(text: &str) -> String {
        canonical(text.as_bytes()).unwrap().unwrap()
    }

    fn random_text(random: &mut Rng) -> String {
        let awkward = [
            'a', '"', '\\', '/', '[', '{', '}', ',', ':', ' ', '\n', 'é', '🦀',
        ];
        (0..random.u8(..4))
            .map(|_| random.choice(awkward).unwrap())
            .collect()
    }

    fn random_value(random: &mut Rng, depth: u8) -> Value {
        let items = 0..random.u8(..4);
        match random.u8(..if depth == 0 { 4 } else { 7 }) {
            0 => json!(null),
            1 => json!(random.bool()),
            2 => json!(random.i8(..)),
            3 => json!(random_text(random)),
            4 => items.map(|_| random_value(random, depth - 1)).collect(),
            _ => items
                .map(|_| (random_text(random), random_value(random, depth - 1)))
                .collect(),
        }
    }

    /// `value` as some other serialiser might write it.
    fn spell(value: &Value, random: &mut Rng) -> String {
        let text = match value {
            Value::String(text) if random.bool() => {
                let escape = |mut out: String, unit| {
                    write!(out, "\\u{unit:04X}").unwrap();
                    out
                };
                format!("\"{}\"", text.encode_utf16().fold(String::new(), escape))
            }
            Value::Array(items) => {
                let items: Vec<_> = items.iter().map(|item| spell(item, random)).collect();
                format!("[{}]", items.join(","))
            }
            Value::Object(members) => {
                let member = |(name, value)| {
                    format!("{}:{}", spell(&json!(name), random), spell(value, random))
                };
                let mut members: Vec<_> = members.iter().map(member).collect();
                random.shuffle(&mut members);
                format!("{{{}}}", members.join(","))
            }
            scalar => scalar.to_string(),
        };
        let gap = random.choice(["", " ", "\r\n\t"]).unwrap();
        format!("{gap}{text}{gap}")
    }

    #[test]
    fn every_spelling_of_a_value_gives_one_text_that_means_that_value() {
        for seed in 0..3000 {
            let mut random = Rng::with_seed(seed);
            let value = random_value(&mut random, 4);
            let text = of(&spell(&value, &mut random));
            assert_eq!(of(&spell(&value, &mut random)), text, "seed {seed}");
            assert_eq!(text.parse::<Value>().unwrap(), value, "seed {seed}");
        }
    }

    #[test]
    fn damaged_texts_never_panic() {
        for seed in 0..3000 {
            let mut random = Rng::with_seed(seed);
            let mut bytes = spell(&random_value(&mut random, 4), &mut random).into_bytes();
            bytes.remove(random.usize(..bytes.len()));
            if let Some(text) = canonical(&bytes).unwrap() {
                assert_eq!(of(&text), text, "seed {seed}");
            }
        }
    }

    #[test]
    fn what_a_handler_could_tell_apart_stays_apart() {
        for [one, other] in [
            ["100000000000000000001", "100000000000000000002"],
            ["0.1", "0.10000000000000000001"],
            [r#"{"a":1,"a":2}"#, r#"{"a":2,"a":1}"#],
            [r#"{"a":1,"a":2}"#, r#"{"a":2}"#],
            [r#""\ud800""#, r#""\ud801""#],
            ["[1,2]", "[2,1]"],
        ] {
            assert_ne!(of(one), of(other));
        }
    }

    #[test]
    fn nesting_has_a_limit() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        assert_eq!(of(&nested(DEEPEST)), nested(DEEPEST));
        for depth in [DEEPEST + 1, 500_000] {
            assert_eq!(
                canonical(nested(depth).as_bytes()),
                Err(Problem::BodyTooDeep)
            );
        }
    }
}
