//! What names say about values. Names are compared by whole words, so `hashtag_id` holds no `hash`.

use heck::ToSnakeCase;

/// A name, or a stretch of code, as lower-case words: `bodySHA256` and `body_sha256` read the same.
pub struct Words(String);

impl Words {
    pub fn of(text: &str) -> Self {
        Self(format!("_{}_", text.to_snake_case()))
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.split('_').filter(|word| !word.is_empty())
    }

    /// Whether any of the space-separated `phrases`, each in snake case, occurs.
    pub fn has(&self, phrases: &str) -> bool {
        // The first test is only for speed: macros are built without optimisation.
        self.iter().any(|word| phrases.contains(word))
            && phrases.split(' ').any(|phrase| {
                self.0.match_indices(phrase).any(|(at, _)| {
                    self.0[..at].ends_with('_') && self.0[at + phrase.len()..].starts_with('_')
                })
            })
    }

    /// Whether the words end in any of the space-separated `phrases`.
    pub fn ends_in(&self, phrases: &str) -> bool {
        let words = self.0.strip_suffix('_').unwrap_or_default();
        let last = words.rsplit('_').next().unwrap_or_default();
        phrases.contains(last)
            && phrases.split(' ').any(|phrase| {
                words
                    .strip_suffix(phrase)
                    .is_some_and(|rest| rest.ends_with('_'))
            })
    }

    /// Whether a word is a hash, or an algorithm for one at any width: `sha`, `sha256`, `blake2b`.
    pub fn has_hash(&self) -> bool {
        const ALGORITHMS: &str = "adler blake crc fnv keccak murmur ripemd sha xxh \
            ahash cityhash farmhash fxhash gxhash hash metrohash rapidhash seahash siphash wyhash xxhash";
        self.has("checksum cksum digest fingerprint hashed hasher hashes hashcode hexdigest hmac md4 md5 md5sum shasum")
            || self.iter().any(|word| {
                let stem = word.split(|c: char| c.is_ascii_digit()).next();
                stem.is_some_and(|stem| is_among(ALGORITHMS, stem))
            })
    }
}

/// Whether `name` is one of the space-separated `names`.
pub fn is_among(names: &str, name: &str) -> bool {
    names.contains(name) && names.split(' ').any(|known| known == name)
}

/// A way of computing a value that makes it useless as an identity.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Hash,
    Random,
    Clock,
    Serialised,
}

impl Source {
    /// What the name of a function, method or macro, with its path, says that it computes.
    pub fn of_call(name: &str) -> Option<Self> {
        let words = Words::of(name);
        // `Utc::now` reads the clock, and `pay_now` does not.
        let function = Words::of(name.rsplit(':').next().unwrap_or(name));
        let is_clock = matches!(function.iter().next(), Some("now" | "elapsed" | "today"))
            || function.has("current_time current_timestamp time_now unix_now utc_now");
        let new_id = words.has("uuid ulid ksuid xid cuid cuid2 snowflake object_id")
            && words.ends_in("new generate create_id");
        if words.has("new_v4 new_v7 new_v6 new_v1 now_v7 now_v6 now_v1 uuid4 uuid_v4 uuidv4 nanoid")
            || words.has(
                "rand random fastrand getrandom rng fill_bytes gen_range next_u32 next_u64 new_uuid gen_uuid generate_uuid generate_id \
                 idempotent_with_uuid",
            )
            || new_id
        {
            Some(Self::Random)
        } else if is_clock {
            Some(Self::Clock)
        } else if words.has_hash() && !words.has("hash_map hash_set") || words.has("new_v3 new_v5")
        {
            Some(Self::Hash)
        } else if words.has(
            "serde serialize serialise json bincode postcard rmp encode to_vec to_bytes to_string",
        ) {
            Some(Self::Serialised)
        } else {
            None
        }
    }
}
