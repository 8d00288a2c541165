//! The header's value, and whose it is.

use std::borrow::Cow;

use http::HeaderMap;
use idem_runtime::{StableKey, looks_unset};

use super::Problem;

const LONGEST: usize = 255;

/// The client's key without any quotes, if it sent one.
pub(crate) fn read_key(headers: &HeaderMap) -> Result<Option<String>, Problem> {
    let values = headers.get_all("idempotency-key").into_iter();
    let mut keys = values.map(|value| parse(value.as_bytes()));
    let key = keys.next().transpose()?;
    // A proxy or a retry layer may add the same header again.
    if keys.any(|other| other.ok() != key) {
        return Err(Problem::KeyMalformed);
    }
    Ok(key)
}

/// The draft asks for a Structured Field string, and Stripe's clients send the key bare.
fn parse(value: &[u8]) -> Result<String, Problem> {
    let key = match value.trim_ascii() {
        quoted @ [b'"', ..] => {
            let item = sfv::Parser::new(quoted).parse::<sfv::Item>().ok();
            item.and_then(|item| Some(item.bare_item.as_string()?.as_str().to_owned()))
        }
        bare if bare.iter().all(|byte| matches!(byte, b' '..=b'~')) => {
            String::from_utf8(bare.to_vec()).ok()
        }
        _ => None,
    };
    match key {
        None => Err(Problem::KeyMalformed),
        Some(key) if key.len() > LONGEST => Err(Problem::KeyTooLong),
        Some(key) if looks_unset(&key) => Err(Problem::KeyUnset),
        Some(key) => Ok(key),
    }
}

/// A request as its handler gets it. Key the handler with `key = "key"`.
#[derive(Clone, Debug)]
pub struct Keyed<T> {
    /// Who is asking, and their `Idempotency-Key`.
    pub key: RequestKey,
    /// What `T` extracted.
    pub body: T,
}

impl<T> Keyed<T> {
    /// A request for a test, which calls the handler without a server.
    pub fn new(caller: impl StableKey, key: impl Into<String>, body: T) -> Self {
        let caller = caller.key_text().unwrap_or_default().into_owned();
        let key = key.into();
        let key = RequestKey { caller, key };
        Self { key, body }
    }
}

/// A caller and one of their keys. Its text, as the `idem` command takes it, is `CALLER/KEY`, with
/// any `%` and `/` in the caller written `%25` and `%2F`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RequestKey {
    caller: String,
    key: String,
}

impl RequestKey {
    /// The caller's id, as text.
    #[must_use]
    pub fn caller(&self) -> &str {
        &self.caller
    }
}

impl StableKey for RequestKey {
    fn key_text(&self) -> Option<Cow<'_, str>> {
        if looks_unset(&self.caller) {
            return None;
        }
        let caller = self.caller.replace('%', "%25").replace('/', "%2F");
        Some(format!("{caller}/{}", self.key).into())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use http::HeaderValue;
    use uuid::Uuid;

    use super::*;

    fn read(values: &[&[u8]]) -> Result<Option<String>, Problem> {
        let mut headers = HeaderMap::new();
        for value in values {
            headers.append("Idempotency-Key", HeaderValue::from_bytes(value).unwrap());
        }
        read_key(&headers)
    }

    #[test]
    fn quoted_and_bare_keys_are_one() {
        let longest = "k".repeat(LONGEST);
        for (bare, quoted) in [
            ("8e03978e-40d5", r#""8e03978e-40d5""#),
            ("order 7/a+b==", r#" "order 7/a+b==";v=1 "#),
            (r#"a"b\c"#, r#""a\"b\\c""#),
            (&longest, &format!("\"{longest}\"")),
        ] {
            let both = read(&[bare.as_bytes(), quoted.as_bytes()]);
            assert_eq!(both, Ok(Some(bare.to_owned())));
        }
        assert_eq!(read(&[]), Ok(None));
    }

    #[test]
    fn each_bad_key_has_its_problem() {
        let malformed: [&[u8]; 6] = [
            b"\"open",
            b"\"a\"b",
            b"\"a\", \"b\"",
            b"\"\\n\"",
            b"a\tb",
            "é".as_bytes(),
        ];
        for value in malformed {
            assert_eq!(read(&[value]), Err(Problem::KeyMalformed), "{value:?}");
        }
        assert_eq!(read(&[b"a", b"b"]), Err(Problem::KeyMalformed));
        assert_eq!(read(&[&[b'k'; LONGEST + 1]]), Err(Problem::KeyTooLong));
        for value in [
            "",
            "\"\"",
            "\" \"",
            "undefined",
            "\"null\"",
            "0",
            &Uuid::nil().to_string(),
        ] {
            assert_eq!(read(&[value.as_bytes()]), Err(Problem::KeyUnset), "{value}");
        }
    }

    #[test]
    fn no_two_pairs_of_a_caller_and_a_key_have_one_text() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = || -> String {
            let pieces = ["a", "/", "%", "%2F", "%25", "2F"];
            (0..random.u8(1..4))
                .map(|_| pieces[random.usize(..6)])
                .collect()
        };
        let mut owners = HashMap::new();
        for _ in 0..20_000 {
            let key = Keyed::new(word(), word(), ()).key;
            let text = key.key_text().unwrap().into_owned();
            assert_eq!(*owners.entry(text).or_insert(key.clone()), key);
        }
    }
}
