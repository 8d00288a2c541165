use super::{assert_passes, assert_refused, expand, handler};

fn options(more: &str) -> String {
    format!(r#"key = "id", strategy = "dedup_table", {more}"#)
}

#[test]
fn replay_cannot_exceed_retention() {
    for more in [
        r#"replay = "36d""#,
        r#"replay = "forever""#,
        r#"replay = "61min", retention = "1h""#,
    ] {
        assert_refused(&options(more), &handler(""), "longer than `retention`");
    }
    for more in [
        r#"replay = "35d""#,
        r#"replay = "60min", retention = "1h""#,
        r#"replay = "forever", retention = "forever""#,
    ] {
        assert_passes(&options(more), &handler(""));
    }
}

#[test]
fn only_a_claim_has_a_reply() {
    for strategy in ["versioned", "natural"] {
        let options = format!(r#"key = "id", strategy = "{strategy}", replay = "1h""#);
        assert_refused(&options, &handler(""), "`replay` does nothing under");
    }
}

#[test]
fn a_mistake_in_the_options_keeps_the_signature() {
    for more in ["replay", "replay = true", r#"replay = "soon""#] {
        let expansion = expand(&options(more), &handler("")).to_string();
        assert!(expansion.contains("compile_error"), "{more}");
        assert!(expansion.contains("idem_runtime :: Reply <"), "{more}");
    }
}

#[test]
fn a_handler_without_it_gets_none_of_it() {
    let expansion = expand(&options(""), &handler("")).to_string();
    assert!(!expansion.to_lowercase().contains("repl"), "{expansion}");
}
