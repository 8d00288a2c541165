use super::{assert_passes, assert_refused, expand, handler};

const ASSUMED: &str = r#", assume_stable = "it is an id""#;

fn key(path: &str) -> String {
    format!(r#"key = {path:?}, strategy = "dedup_table""#)
}

fn versioned(option: &str, path: &str) -> String {
    format!(r#"key = "id", strategy = "versioned", {option} = {path:?}"#)
}

fn verify(path: &str) -> String {
    format!("{}, verify = {path:?}", key("id"))
}

#[test]
fn nothing_admits_a_computed_value() {
    let cases: [(&str, &[&str]); 6] = [
        (
            "is a hash",
            &[
                "hash(event)",
                "sha256(&event.body)",
                "Sha256::digest(event)",
                "blake3::hash(&event.body).to_hex()",
                "md5::compute(payload)",
                "xxh3_64(body)",
                "crc32fast::hash(body)",
                "event.content_hash()",
                "payload.digest()",
                "calculateHash(event)",
                "id, sha1(body)",
                "{ let mut h = DefaultHasher::new(); h.finish() }",
                "format!(\"{:x}\", seahash::hash(body))",
                "sha256(serde_json::to_vec(event))",
                "fingerprint!(event)",
                "Uuid::new_v5(&NAMESPACE, body)",
                "twox_hash::XxHash64::oneshot(0, body)",
                "murmur3_32(body, 0)",
            ],
        ),
        (
            "is a random value",
            &[
                "Uuid::new_v4()",
                "uuid::Uuid::now_v7().to_string()",
                "rand::random::<u64>()",
                "fastrand::u64(..)",
                "nanoid!()",
                "Ulid::new()",
                "id, random()",
                "format!(\"{}-{}\", event.id, Uuid::new_v4())",
            ],
        ),
        (
            "reads the clock",
            &[
                "Utc::now()",
                "SystemTime::now()",
                "now()",
                "started.elapsed()",
                "OffsetDateTime::now_utc()",
            ],
        ),
        (
            "is a serialised value",
            &[
                "serde_json::to_string(event)",
                "event.to_string()",
                "event.encode_to_vec()",
                "format!(\"{event:?}\")",
            ],
        ),
        ("is a constant", &["42", "\"fixed\"", "true", "1.5"]),
        (
            "is not a field",
            &[
                "a + b",
                "format!(\"{}-{}\", a, b)",
                "{ event.id }",
                "ids[0]",
                "id as u64",
                "&id",
                "|e| e.id",
                "make_key(event)",
                "id.unwrap_or(0)",
                "meta..id",
                "event-id",
                "a b",
                "Self::KEY",
                "id?",
                "_",
            ],
        ),
    ];
    for (phrase, paths) in cases {
        for path in paths {
            for options in [
                key(path),
                versioned("entity", path),
                versioned("version", path),
                verify(path),
            ] {
                assert_refused(&options, &handler(""), phrase);
                assert_refused(&(options + ASSUMED), &handler(""), phrase);
            }
        }
    }
}

#[test]
fn unquoted_code_gets_the_same_explanation() {
    for (value, phrase) in [
        ("hash(&event, 1)", "is a hash"),
        ("Uuid::new_v4()", "random"),
        ("event.id", "takes a string"),
    ] {
        assert_refused(
            &format!(r#"key = {value}, strategy = "natural""#),
            &handler(""),
            phrase,
        );
    }
}

#[test]
fn suspect_names_need_an_assumption() {
    let cases: [(&str, &[&str]); 5] = [
        (
            "looks like a hash",
            &[
                "payload_hash",
                "payloadHash",
                "body_sha256",
                "bodySHA256",
                "checksum",
                "etag",
                "ETag",
                "contentMD5",
                "md5_of_body",
                "meta.inner.digest",
                "source, crc32",
                "checksum.value",
                "tx_hash",
                "signature",
                "meta.stripeSignature",
                "x_hub_signature_256",
                "event.fingerprint.0",
            ],
        ),
        (
            "the message's content",
            &["payload", "body", "raw_payload", "record.rawBody", "event"],
        ),
        (
            "belongs to one delivery",
            &[
                "offset",
                "partition, offset",
                "kafkaOffset",
                "delivery_tag",
                "deliveryTag",
                "ReceiptHandle",
                "received_at",
                "ack_id",
                "meta.received_at.seconds",
            ],
        ),
        (
            "looks like a time",
            &[
                "timestamp",
                "created_at",
                "createdAt",
                "event_time",
                "ts_ms",
                "id, timestamp.seconds",
            ],
        ),
        ("calls a method", &["id()", "meta().id", "event.meta.id()"]),
    ];
    for (phrase, paths) in cases {
        for path in paths {
            for options in [key(path), versioned("entity", path)] {
                assert_refused(&options, &handler(""), phrase);
                assert_passes(&(options + ASSUMED), &handler(""));
            }
        }
    }
}

#[test]
fn names_that_only_look_suspect_pass() {
    let paths = [
        "hashtag_id",
        "shard_id",
        "shape_id",
        "share_id",
        "chat_id",
        "format",
        "payload_id",
        "payload.id",
        "body.order.number",
        "digest.id",
        "carbon_offset_id",
        "time_entry_id",
        "delivery_id",
        "receipt_id",
        "seat",
        "account_id, billing_date",
        "type, ref",
        "r#type",
        "0",
        "0.id",
        "id.0",
        "größe",
        " source , id , ",
        "brand",
        "signature_id",
        "signature_request",
        "random_id",
        "know_how",
    ];
    for path in paths {
        assert_passes(&key(path), &handler(""));
    }
}

#[test]
fn versions_must_rise() {
    for (path, phrase) in [
        ("updated_at", "tie"),
        ("etag", "does not rise"),
        ("offset", "one delivery"),
    ] {
        assert_refused(&versioned("version", path), &handler(""), phrase);
    }
    for path in [
        "revision",
        "file, pos, row",
        "source.lsn",
        "leader_epoch, sequence",
    ] {
        assert_passes(&versioned("version", path), &handler(""));
    }
}

#[test]
fn verify_takes_whatever_the_producer_wrote() {
    assert_passes(
        &verify("amount, created_at, payload_hash, body"),
        &handler(""),
    );
    assert_refused(
        &verify("amount, received_at"),
        &handler(""),
        "would fail as a conflict",
    );
}

#[test]
fn registration_ignores_what_a_refactoring_changes() {
    for (path, message) in [
        ("source, meta.id", "event: &Event"),
        ("e.source,e.meta.id", "e: std::sync::Arc<events::Event<'_>>"),
        ("source, meta.id", "_: Event"),
    ] {
        let item = format!("async fn f(tx: &mut Tx<Db>, {message}) -> Result<()> {{}}");
        let expansion = expand(&key(path), &item).to_string();
        assert!(
            expansion.contains(r#"message_type : "Event" , key_paths : "source, meta.id""#),
            "{expansion}"
        );
    }
}

#[test]
fn durations_become_seconds() {
    for (text, seconds) in [
        ("7d", "Some (604800u64)"),
        ("1h 30min", "Some (5400u64)"),
        ("1500ms", "Some (2u64)"),
        ("forever", "None"),
    ] {
        let expansion = expand(
            &format!("{}, retention = {text:?}", key("id")),
            &handler(""),
        )
        .to_string();
        assert!(
            expansion.contains(&format!("retention_secs : __idem :: {seconds}")),
            "{expansion}"
        );
    }
}
