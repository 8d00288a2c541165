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

fn endpoint(body: &str) -> (&'static str, String) {
    let options = r#"key = "key", strategy = "dedup_table", replay = "1h""#;
    let signature = "async fn f(tx: &mut Tx<Db>, request: Keyed<Json<NewOrder>>) -> Result<()>";
    (options, format!("{signature} {{ {body} }}"))
}

#[test]
fn an_endpoint_is_known_by_its_body() {
    let (options, item) = endpoint("");
    let expansion = expand(options, &item).to_string();
    assert!(expansion.contains(r#""Keyed<NewOrder>""#), "{expansion}");
}

#[test]
fn the_fields_of_a_requests_body_are_ordinary_values() {
    for body in [
        r#"tx.outbound_key(("charge", &request.body.sku))?;"#,
        r#"for line in &request.body.lines { tx.outbound_key(("line", line.id))?; }"#,
        "reserve(&mut *tx, &request.body.sku).await?;",
        "reserve(&mut *tx, &request.body).await?;",
        "reserve(&mut *tx, &request.key).await?;",
    ] {
        let (options, item) = endpoint(body);
        assert_passes(options, &item);
    }
}
