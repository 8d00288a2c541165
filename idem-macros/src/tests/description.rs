//! What start-up is told about a handler's identity.

use super::{assert_passes, assert_refused, expand, handler};

#[track_caller]
fn assert_described(options: &str, item: &str, field: &str) {
    let expansion = expand(options, item).to_string();
    assert!(expansion.contains(field), "no {field} in {expansion}");
}

fn versioned(options: &str) -> String {
    format!(r#"strategy = "versioned", {options}"#)
}

#[test]
fn paths_from_different_variables_differ() {
    for (key, parameters, stored) in [
        ("id", "event: &Event, headers: &Headers", "id"),
        ("event.id", "event: &Event, headers: &Headers", "id"),
        (
            "headers.id",
            "event: &Event, headers: &Headers",
            "headers.id",
        ),
        ("id", "Event { id, order_id }: Event", "id"),
        ("order_id", "Event { id, order_id }: Event", "order_id"),
        ("source, id", "source: &str, id: &str", "source, id"),
        ("id, source", "source: &str, id: &str", "id, source"),
    ] {
        assert_described(
            &format!(r#"key = "{key}", strategy = "dedup_table""#),
            &format!("async fn f(tx: &mut Tx<Db>, {parameters}) -> Result<()> {{}}"),
            &format!(" key : {stored:?}"),
        );
    }
}

#[test]
fn a_key_that_only_repeats_the_entity_needs_verify() {
    for options in [
        r#"key = "entity_id""#,
        r#"key = "event.id", entity = "id""#,
        r#"key = "id, shop", entity = "shop, id""#,
        r#"key = "id", entity = "shop, id""#,
    ] {
        let options = versioned(options);
        assert_refused(&options, &handler(""), "only repeats `entity`");
        for way_out in [r#"verify = "status""#, r#"assume_stable = "a counter""#] {
            assert_passes(&format!("{options}, {way_out}"), &handler(""));
        }
    }
    assert_passes(
        &versioned(r#"key = "id", entity = "order.id""#),
        &handler(""),
    );
}

#[test]
fn an_entity_is_named_only_if_its_path_says_what_it_is() {
    let options = |entity| versioned(&format!(r#"key = "event_id", entity = "{entity}""#));
    for entity in ["order_id", "order.id", "data.order_id", "shop_id, orderId"] {
        let named = r#"entity_name : __idem :: Some ("order_id")"#;
        assert_described(&options(entity), &handler(""), named);
    }
    for entity in ["id", "entity_id", "data.object.id", "shop_id, id", "id.0"] {
        assert_described(
            &options(entity),
            &handler(""),
            "entity_name : __idem :: None",
        );
    }
}

#[cfg(feature = "sql-checks")]
#[test]
fn written_tables_are_listed() {
    for (sql, changes) in [
        ("INSERT INTO orders VALUES (1)", false),
        (
            "INSERT INTO orders VALUES (1) ON CONFLICT DO NOTHING",
            false,
        ),
        (
            "INSERT INTO orders VALUES (1) ON CONFLICT (id) DO UPDATE SET a = 1",
            true,
        ),
        (
            "INSERT INTO orders VALUES (1) ON DUPLICATE KEY UPDATE a = 1",
            true,
        ),
        ("INSERT OR REPLACE INTO orders VALUES (1)", true),
        ("REPLACE INTO orders VALUES (1)", true),
        (
            r#"UPDATE shop."Orders" o SET a = (SELECT 1 FROM lines)"#,
            true,
        ),
        (
            "WITH gone AS (DELETE FROM orders RETURNING id) SELECT * FROM gone",
            true,
        ),
    ] {
        assert_described(
            &versioned(r#"key = "id", assume_safe = "it changes nothing here""#),
            &handler(&format!("sqlx::query({sql:?}).execute(&mut *tx).await?;")),
            &format!(r#"tables : & [("orders" , {changes})]"#),
        );
    }
}

#[test]
fn self_is_named_only_where_there_is_one() {
    let options = r#"key = "id", strategy = "dedup_table""#;
    let local_type = handler("struct A; impl A { fn new() -> Self { Self } }");
    assert!(
        !expand(options, &local_type)
            .to_string()
            .contains("method_of")
    );
    assert_described(options, &handler("Self::write(tx).await"), "one_type");
}
