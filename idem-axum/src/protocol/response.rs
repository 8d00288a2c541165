//! A response, and the part of it that is stored.

use std::borrow::Cow;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue, Response, StatusCode};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::{Problem, transient};

/// Cookies and credentials, and then what is true of one connection alone.
const NEVER_STORED: [&str; 20] = [
    "set-cookie",
    "set-cookie2",
    "cookie",
    "authorization",
    "proxy-authorization",
    "authentication-info",
    "proxy-authentication-info",
    "api-key",
    "x-api-key",
    "x-access-token",
    "x-amz-security-token",
    "x-auth-token",
    "x-csrf-token",
    "x-refresh-token",
    "x-session-token",
    "x-xsrf-token",
    "connection",
    "keep-alive",
    "transfer-encoding",
    "upgrade",
];

/// What an endpoint's handler returns. The first client gets all of it.
///
/// A repeat gets its status, body and headers, with `Idempotent-Replayed: true`. Cookies,
/// credentials such as `Authorization` and `X-Api-Key`, and any value marked
/// [sensitive](HeaderValue::set_sensitive) are never stored.
///
/// A 5xx, 408, 425 or 429 asks the client to try again. So it **rolls the handler back**, as an
/// `Err` does, and is sent without being stored.
#[derive(Clone)]
#[must_use]
pub struct StoredResponse(Response<Bytes>);

impl StoredResponse {
    /// A response whose body is `value` as JSON. If serde refuses that, it is a 500.
    pub fn json(status: StatusCode, value: &impl Serialize) -> Self {
        let body = match serde_json::to_vec(value) {
            Ok(body) => body,
            Err(error) => return Self(Problem::internal(&error).response()),
        };
        let mut response = Response::new(body.into());
        *response.status_mut() = status;
        Self(response).with_header(CONTENT_TYPE, HeaderValue::from_static("application/json"))
    }

    /// Adds a header, beside any of that name. If either part is not valid in HTTP, it is a 500.
    pub fn with_header(
        mut self,
        name: impl TryInto<HeaderName>,
        value: impl TryInto<HeaderValue>,
    ) -> Self {
        let (Ok(name), Ok(value)) = (name.try_into(), value.try_into()) else {
            let why = "`with_header` got a name or a value that HTTP does not allow";
            return Self(Problem::internal(&why).response());
        };
        self.0.headers_mut().append(name, value);
        self
    }

    /// Its status, headers and body, for a test.
    #[must_use]
    pub fn as_http(&self) -> &Response<Bytes> {
        &self.0
    }

    pub(super) fn first(self) -> Response<Bytes> {
        self.0
    }

    pub(super) fn replayed(mut self) -> Response<Bytes> {
        let headers = self.0.headers_mut();
        headers.insert("idempotent-replayed", HeaderValue::from_static("true"));
        self.0
    }

    fn record(&self) -> Record<'_> {
        let headers = self.0.headers().iter();
        let kept = headers.filter(|(name, value)| {
            !value.is_sensitive() && !NEVER_STORED.contains(&name.as_str())
        });
        Record {
            status: self.0.status().as_u16(),
            headers: kept
                .map(|(name, value)| (name.as_str().into(), Octets::of(value.as_bytes())))
                .collect(),
            body: Octets::of(self.0.body()),
        }
    }
}

impl<B: Into<Bytes>> From<Response<B>> for StoredResponse {
    fn from(response: Response<B>) -> Self {
        Self(response.map(Into::into))
    }
}

/// Two are equal if their replays are.
impl PartialEq for StoredResponse {
    fn eq(&self, other: &Self) -> bool {
        self.record() == other.record()
    }
}

impl fmt::Debug for StoredResponse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StoredResponse")
            .field("status", &self.0.status())
            .field("body_bytes", &self.0.body().len())
            .finish_non_exhaustive()
    }
}

impl Serialize for StoredResponse {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let status = self.0.status();
        if transient::is_transient(status) {
            transient::leave(&self.0);
            let why = format!("{status} asks the client to try again, so it is never stored");
            return Err(ser::Error::custom(why));
        }
        self.record().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for StoredResponse {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let record = Record::deserialize(deserializer)?;
        let mut response = Response::builder().status(record.status);
        for (name, value) in record.headers {
            response = response.header(&*name, value.into_bytes()?);
        }
        let response = response.body(record.body.into_bytes()?);
        response.map(Self::from).map_err(de::Error::custom)
    }
}

/// The stored form, which `docs/stored-format.md` freezes.
#[derive(PartialEq, Serialize, Deserialize)]
struct Record<'a> {
    status: u16,
    headers: Vec<(Cow<'a, str>, Octets<'a>)>,
    body: Octets<'a>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Octets<'a> {
    Text(Cow<'a, str>),
    Binary { base64: String },
}

impl<'a> Octets<'a> {
    fn of(bytes: &'a [u8]) -> Self {
        // JSON takes six bytes for most control characters.
        let is_plain = |&byte: &u8| byte >= b' ' || byte.is_ascii_whitespace();
        match str::from_utf8(bytes) {
            Ok(text) if bytes.iter().all(is_plain) => Self::Text(text.into()),
            _ => Self::Binary {
                base64: BASE64_STANDARD.encode(bytes),
            },
        }
    }

    fn into_bytes<E: de::Error>(self) -> Result<Vec<u8>, E> {
        match self {
            Self::Text(text) => Ok(text.into_owned().into_bytes()),
            Self::Binary { base64 } => BASE64_STANDARD.decode(base64).map_err(E::custom),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_frozen_and_has_no_secret() {
        let mut secret = HeaderValue::from_static("secret");
        secret.set_sensitive(true);
        let response = StoredResponse::json(StatusCode::CREATED, &[7])
            .with_header("Set-Cookie", "id=secret")
            .with_header("x-latin", &b"caf\xe9"[..])
            .with_header("X-Api-Key", "secret")
            .with_header("x-own", secret);
        assert_eq!(
            serde_json::to_string(&response).unwrap(),
            r#"{"status":201,"headers":[["content-type","application/json"],["x-latin",{"base64":"Y2Fm6Q=="}]],"body":"[7]"}"#
        );
    }

    #[test]
    fn any_bytes_come_back() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let highest = random.choice([b'~', u8::MAX]).unwrap();
            let mut bytes = |lowest| -> Vec<u8> {
                let bytes = (0..random.u8(..20)).map(|_| random.u8(lowest..=highest));
                bytes.filter(|&byte| byte != 0x7f).collect()
            };
            let first = StoredResponse::from(Response::new(bytes(0)))
                .with_header("link", bytes(b' '))
                .with_header("link", bytes(b' '));
            let json = serde_json::to_vec(&first).unwrap();
            let again: StoredResponse = serde_json::from_slice(&json).unwrap();
            assert_eq!(again.0.headers(), first.0.headers(), "seed {seed}");
            assert_eq!(again.0.body(), first.0.body(), "seed {seed}");
        }
    }

    #[test]
    fn a_header_never_becomes_two() {
        let injected = "a\r\nset-cookie: b";
        let built = StoredResponse::json(StatusCode::OK, &()).with_header("location", injected);
        assert_eq!(built.0.status(), StatusCode::INTERNAL_SERVER_ERROR);

        let stored =
            serde_json::json!({"status": 200, "headers": [["location", injected]], "body": ""});
        assert!(serde_json::from_value::<StoredResponse>(stored).is_err());
    }
}
