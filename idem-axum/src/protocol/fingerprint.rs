//! What must repeat under a key: method, path, query and body. It only ever verifies a key.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method, Uri};
use memchr::memmem;
use mime::Mime;
use sha2::{Digest, Sha256};

use super::{Problem, json};

/// A change to this would have every retry across that deploy refused.
pub(super) fn fingerprint(
    method: &Method,
    uri: &Uri,
    headers: &HeaderMap,
    body: &[u8],
) -> Result<String, Problem> {
    let mut hash = Sha256::new();
    let mut add = |field: &[u8]| {
        hash.update((field.len() as u64).to_be_bytes());
        hash.update(field);
    };
    for field in [method.as_str(), uri.path(), uri.query().unwrap_or_default()] {
        add(field.as_bytes());
    }
    let media_type = headers.get(CONTENT_TYPE);
    let media_type = media_type.and_then(|value| value.to_str().ok()?.parse::<Mime>().ok());
    if media_type.as_ref().is_some_and(is_json)
        && let Some(canonical) = json::canonical(body)?
    {
        add(b"json");
        add(canonical.as_bytes());
    } else if let Some(delimiter) = media_type.as_ref().and_then(delimiter) {
        // A client draws a new boundary each time that it builds the request.
        add(b"multipart");
        let mut start = 0;
        for at in memmem::find_iter(body, &delimiter) {
            add(&body[start..at]);
            start = at + delimiter.len();
        }
        add(&body[start..]);
    } else {
        add(b"bytes");
        add(body);
    }
    Ok(hex::encode(hash.finalize()))
}

fn is_json(media_type: &Mime) -> bool {
    media_type.subtype() == mime::JSON || media_type.suffix() == Some(mime::JSON)
}

fn delimiter(media_type: &Mime) -> Option<String> {
    let boundary = media_type.get_param(mime::BOUNDARY)?;
    (media_type.type_() == mime::MULTIPART).then(|| format!("--{boundary}"))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    const JSON: &str = "application/json";

    fn of(line: &str, media_type: &str, body: &str) -> String {
        let (method, uri) = line.split_once(' ').unwrap();
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, media_type.parse().unwrap())]);
        let (method, uri) = (method.parse().unwrap(), uri.parse().unwrap());
        fingerprint(&method, &uri, &headers, body.as_bytes()).unwrap()
    }

    fn upload(boundary: &str, content: &str) -> String {
        let media_type = format!("multipart/form-data; boundary=\"{boundary}\"");
        let body = format!("--{boundary}\r\n\r\n{content}\r\n--{boundary}--\r\n");
        of("POST /a", &media_type, &body)
    }

    /// The value is from Python's hashlib, by `docs/stored-format.md`.
    #[test]
    fn it_is_frozen() {
        assert_eq!(
            of(
                "POST /orders?x=1",
                JSON,
                r#"{"sku": "tea", "quantity": [2, 1.50]}"#
            ),
            "c9f6cf341da30c53c104b09c87be09f6061198deeae45f3aa861fb2ce29b8903"
        );
    }

    #[test]
    fn a_request_written_another_way_is_the_same() {
        let plain = of("POST /a", JSON, r#"{"a":1,"b":2}"#);
        for media_type in [
            "Application/JSON; charset=utf-8",
            "application/merge-patch+json",
        ] {
            assert_eq!(
                of("POST http://shop/a?", media_type, r#" {"b": 2, "a": 1} "#),
                plain
            );
        }
        assert_eq!(upload("one", "tea"), upload("another", "tea"));
    }

    #[test]
    fn each_part_counts() {
        let all = [
            of("POST /a", JSON, "1"),
            of("PATCH /a", JSON, "1"),
            of("POST /b", JSON, "1"),
            of("POST /a?b", JSON, "1"),
            of("POST /ab", JSON, "1"),
            of("POST /a", JSON, "2"),
            of("POST /a", JSON, "{"),
            of("POST /a", "text/plain", "1"),
            of("POST /a", "text/plain", " 1"),
            upload("b", "tea"),
            upload("b", "coffee"),
        ];
        assert_eq!(all.iter().collect::<HashSet<_>>().len(), all.len());
    }
}
