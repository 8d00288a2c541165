//! A message's headers, and their stored form.
//!
//! Each header is its name and then its value. Each of those is a big-endian 64-bit length and that
//! many bytes. A length of all ones stands for a null value.

use std::fmt;

const NULL: u64 = u64::MAX;

/// One header of a message. Its `Debug` output leaves out the value, which can be a credential.
#[derive(Clone, PartialEq, Eq)]
pub struct Header {
    /// Its name.
    pub name: String,
    /// Its value. Kafka and AMQP allow a null, which is not the same as an empty one.
    pub value: Option<Vec<u8>>,
}

impl Header {
    /// A header that has a value.
    pub fn new(name: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        Self {
            name: name.into(),
            value: Some(value.into()),
        }
    }
}

impl fmt::Debug for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Header")
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}

/// The length of the stored form.
pub(super) fn size(headers: &[Header]) -> usize {
    let size = |header: &Header| 16 + header.name.len() + header.value.as_ref().map_or(0, Vec::len);
    headers.iter().map(size).sum()
}

pub(super) fn encode(headers: &[Header]) -> Vec<u8> {
    let mut encoded = Vec::new();
    for header in headers {
        for field in [Some(header.name.as_bytes()), header.value.as_deref()] {
            encoded.extend(field.map_or(NULL, |bytes| bytes.len() as u64).to_be_bytes());
            encoded.extend(field.unwrap_or_default());
        }
    }
    encoded
}

pub(super) fn decode(mut encoded: &[u8]) -> Option<Vec<Header>> {
    let mut headers = Vec::new();
    let take_length =
        |rest: &mut &[u8]| Some(u64::from_be_bytes(rest.split_off(..8)?.try_into().ok()?));
    let take_bytes =
        |rest: &mut &[u8], length: u64| Some(rest.split_off(..length.try_into().ok()?)?.to_vec());
    while !encoded.is_empty() {
        let length = take_length(&mut encoded)?;
        let name = String::from_utf8(take_bytes(&mut encoded, length)?).ok()?;
        let value = match take_length(&mut encoded)? {
            NULL => None,
            length => Some(take_bytes(&mut encoded, length)?),
        };
        headers.push(Header { name, value });
    }
    Some(headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_frozen() {
        let encoded = encode(&[
            Header::new("a", ""),
            Header {
                name: String::new(),
                value: None,
            },
        ]);
        let expected = concat!(
            "0000000000000001",
            "61",
            "0000000000000000",
            "0000000000000000",
            "ffffffffffffffff"
        );
        assert_eq!(hex::encode(encoded), expected);
    }

    #[test]
    fn any_headers_come_back_and_a_cut_one_is_noticed() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let header = |_| Header {
                name: (0..random.u8(..4)).map(|_| random.char(..)).collect(),
                value: random
                    .bool()
                    .then(|| vec![random.u8(..); random.usize(..20)]),
            };
            let headers: Vec<_> = (0..=seed % 5).map(header).collect();
            let encoded = encode(&headers);
            assert_eq!(decode(&encoded), Some(headers), "seed {seed}");
            assert_eq!(decode(&encoded[..encoded.len() - 1]), None, "seed {seed}");
        }
    }
}
