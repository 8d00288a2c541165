//! Paths through enums, and the readings of a version.

use super::{assert_passes, assert_refused, errors, expand, handler};

fn version(list: &str) -> String {
    format!(r#"key = "id", strategy = "versioned", version = {list:?}"#)
}

#[test]
fn a_time_is_a_version_once_it_is_read_as_one() {
    for list in [
        "updated_at as time",
        "ts_ms as unix_time, seq",
        "at.seconds as unix_time,",
    ] {
        assert_passes(&version(list), &handler(""));
    }
    for (list, phrase) in [
        ("updated_at", "write `as time` after it"),
        ("updated_at as digits", "looks like a time"),
        ("received_at as time", "one delivery"),
        ("etag as hex", "does not rise"),
        ("seq as digit", "did you mean `digits`"),
        ("seq as text", "expected one of"),
        ("now() as time", "reads the clock"),
    ] {
        assert_refused(&version(list), &handler(""), phrase);
    }
    let key = r#"key = "id as hex", strategy = "dedup_table""#;
    assert_refused(key, &handler(""), "is not a field");
}

#[test]
fn a_tie_of_times_must_be_told_from_a_copy() {
    for key in ["id", "id, changed", "changed"] {
        let options = format!(
            r#"key = {key:?}, strategy = "versioned", entity = "id", version = "changed as time", assume_stable = "-""#
        );
        assert_refused(&options, &handler(""), "two changes at one time");
        assert_passes(&format!(r#"{options}, verify = "event""#), &handler(""));
    }
}

#[test]
fn start_up_compares_only_what_changes_the_numbers() {
    let options = version("*.a as digits, b.*.c as hex, d as time, e as unix_time");
    let expansion = expand(&options, &handler("")).to_string();
    assert!(
        expansion.contains(r#""a, b.c as hex, d as time, e""#),
        "{expansion}"
    );
}

#[test]
fn a_star_is_followed_by_a_fields_name() {
    let key = |path| format!(r#"key = {path:?}, strategy = "dedup_table""#);
    for path in ["*.id", "event.*.id", "data.*.meta.id", "*.type, *.id"] {
        assert_passes(&key(path), &handler(""));
    }
    for path in ["*", "data.*", "*.0", "*.*.id", "*.id()", "*.self"] {
        assert_refused(&key(path), &handler(""), "is not a field");
    }
    assert_refused(&key("*.payload_hash"), &handler(""), "looks like a hash");
}

#[test]
fn shared_fields_says_what_is_missing() {
    for (item, phrase) in [
        ("#[shared(id: u8)] struct E { id: u8 }", "is for enums"),
        ("enum E { A { id: u8 } }", "list the fields"),
        ("#[shared(id)] enum E { A { id: u8 } }", "needs its type"),
        (
            "#[shared(id: u8)] enum E { A { id: u8 }, B { n: u8 } }",
            "`B` has no field `id`",
        ),
        (
            "#[shared(id: u8)] enum E { A(u8, u8) }",
            "`A` has no field `id`",
        ),
        (
            "#[shared(id: u8)] enum E { #[shared(id)] A(F) }",
            "takes only",
        ),
    ] {
        let derived = crate::shared_fields::derive(item.parse().unwrap());
        let errors = errors(derived.unwrap_or_else(syn::Error::into_compile_error));
        assert!(
            matches!(&errors[..], [only] if only.contains(phrase)),
            "{item}: {errors:?}"
        );
    }
}
