//! `import` on files as people save them: the clean file's claims, or the cause and no claim.

use idem_runtime::Outcome::Duplicate;
use idem_support::database::TestDb;
use sqlx::Sqlite;

use crate::handlers::{Payment, PaymentId, by_host, by_number, by_uuid};
use crate::harness::{FAILED, Ran, idem, run};

async fn import(db: &TestDb<Sqlite>, arguments: &str, file: &[u8]) -> Ran {
    db.run("DELETE FROM idem_claims").await;
    run(Some(db.url()), &format!("import {arguments} - --yes"), file).await
}

async fn opened() -> TestDb<Sqlite> {
    let db = TestDb::create().await;
    db.store().await;
    db
}

/// Each file must give the claims of two messages, and no other.
async fn expect(handler: &str, keys: &str, files: &[(&str, &str)]) {
    let db = opened().await;
    for (options, file) in files {
        import(&db, &format!("{handler} {options}"), file.as_bytes())
            .await
            .exits(0);
        let found = idem(&db, &format!("lookup {handler} {keys}")).await;
        let claims = db.int("SELECT count(*) FROM idem_claims").await;
        assert_eq!((found.code, claims), (0, 2), "{file:?}");
    }
}

#[tokio::test]
async fn ordinary_files_give_the_same_claims() {
    let files = [
        ("", "e1\ne2\n"),
        ("", "e1\r\ne2"),
        ("", "e1\re2\r"),
        ("", "\u{feff}e1\r\ne2\r\n"),
        ("", "\n\ne1\n \n\t\ne2\n\n"),
        ("", "event_id\ne1\ne2\n"),
        ("", "\u{feff}\"Message ID\"\r\n\"e1\"\r\n\"e2\"\r\n"),
        ("", "event_id;;\ne1;;\ne2;;\n"),
        ("", "order_id\ne1\norder_id\ne2\n"),
        ("", " e1 \n e2\n\n"),
        ("", " ref \n-----\n e1\n e2\n(2 rows)\n\n"),
        ("", "event_id\ne1\ne2\n(2 rows)\n"),
        (
            "--column event_id",
            "id,event_id,body\n1,e1,\"{\"\"a\"\":\n1,2}\"\n,,\n2,e2,\n",
        ),
        (
            "--column event_id",
            " id | event_id \n----+----------\n  1 | e1\n  2 | e2\n(2 rows)\n",
        ),
        ("--column ref", "at;ref\n1,5;e1\n2,5;e2\n"),
        ("--column 1", "e1\t\"open\ne2\t2025-01-01 10:00\n"),
        ("--column 2 --delimiter :", "a:e1\nb:e2\n"),
    ];
    expect("billing.credit", "e1 e2", &files).await;
}

#[tokio::test]
async fn a_key_of_two_fields_takes_two_columns() {
    let files = [
        ("", "shop,e1\nshop,e2\n"),
        ("", "id,source\ne1,shop\ne2,shop\n"),
        ("", "shop|e1\nshop|e2\n"),
        ("--column app,ref", "ref,at,app\ne1,1,shop\ne2,2,shop\n"),
    ];
    expect("cloud", "shop e1 shop e2", &files).await;
}

#[tokio::test]
async fn a_uuid_in_any_spelling_is_the_handlers_key() {
    const ID: &str = "1a2b3c4d-0000-4000-8000-00000000abcd";
    let (db, upper) = (opened().await, ID.to_uppercase());
    let (store, hex) = (db.store().await, upper.replace('-', ""));
    let payment = Payment {
        payment: Some(PaymentId(ID.parse().unwrap())),
    };
    for file in [
        upper.clone(),
        format!("ref\n{{{upper}}}"),
        format!("0x{hex}"),
        hex,
    ] {
        import(&db, "by_uuid", file.as_bytes()).await.exits(0);
        assert_eq!(
            by_uuid(&store, &payment).await.unwrap(),
            Duplicate,
            "{file}"
        );
    }
    idem(&db, &format!("lookup by_uuid {upper}")).await.exits(0);
    idem(&db, "lookup by_uuid e1")
        .await
        .exits(FAILED)
        .says("a UUID");
    // To a `String`, case matters.
    import(&db, "billing.credit", upper.as_bytes())
        .await
        .exits(0);
    assert_eq!(
        crate::handlers::credit(&store, &upper).await.unwrap(),
        Duplicate
    );
}

#[tokio::test]
async fn an_integer_in_any_spelling_is_the_handlers_key() {
    let db = opened().await;
    let store = db.store().await;
    for file in [
        "0001234567",
        "+1234567",
        "1234567.0",
        "Nr\n\"1,234,567\"",
        "Nr;\n1.234.567,00;",
        "1\u{202f}234\u{202f}567",
    ] {
        import(&db, "by_number", file.as_bytes()).await.exits(0);
        assert_eq!(
            by_number(&store, 1_234_567).await.unwrap(),
            Duplicate,
            "{file}"
        );
    }
}

#[tokio::test]
async fn an_id_of_an_unknown_type_is_taken_as_written() {
    let db = opened().await;
    import(&db, "by_host", b"::1").await.exits(0);
    let outcome = by_host(&db.store().await, "::1".parse().unwrap()).await;
    assert_eq!(outcome.unwrap(), Duplicate);
}

#[tokio::test]
async fn what_a_spreadsheet_added_or_lost_is_refused_with_its_line() {
    let db = opened().await;
    for (arguments, row, cause) in [
        ("billing.credit", "\"1,23457E+17\"", "spreadsheet"),
        ("billing.credit", "\"1,234,567\"", "spreadsheet"),
        ("billing.credit", "Total", "totals"),
        ("billing.credit", "123456789012345000", "rounded"),
        ("by_number", "\"1,23457E+17\"", "spreadsheet"),
        ("by_number --verbatim", "1.23457E+17", "spreadsheet"),
        ("by_number", "\"123,456,789,012,345,000\"", "spreadsheet"),
        ("by_number", "123456789012345000", "rounded"),
        ("by_number", "1.000", "spreadsheet"),
        ("by_number", "-5", "negative"),
        ("by_number", "evt_2", "an unsigned integer"),
        (
            "by_host",
            "1A2B3C4D-0000-4000-8000-00000000ABCD",
            "does not know",
        ),
    ] {
        let ran = import(&db, arguments, format!("id\n7\n{row}\n").as_bytes()).await;
        ran.exits(FAILED).says("line 3").says(cause);
        assert_eq!(db.int("SELECT count(*) FROM idem_claims").await, 0);
    }
    let ran = import(&db, "by_number --column 2", b"a,7\nb,8\nTotal,15\n").await;
    ran.exits(FAILED).says("line 3").says("totals");
}

#[tokio::test]
async fn unusual_ids_can_be_imported() {
    expect(
        "billing.credit",
        "a,b example.id",
        &[("", "example.id\n\"a,b\"\n")],
    )
    .await;
    expect(
        "billing.credit",
        "auth0|1 \"x,y\"",
        &[("--verbatim", "auth0|1\r\n\"x,y\"\r\n")],
    )
    .await;
}

#[tokio::test]
async fn a_doubtful_file_is_refused_whole() {
    let db = opened().await;
    let unclosed = format!("e1\n\"e2\n{}", "x".repeat(2 << 20));
    let files: [(&[u8], &str); 21] = [
        (b"", "holds no ids"),
        (b"event_id\n(0 rows)\n", "holds no ids"),
        (b"\xff\xfee\x001\x00", "save it as UTF-8"),
        (b"e1\ncaf\xe9\n", "line 2 is not UTF-8"),
        (b"consumer,event_id\nmail,e1\n", "--column event_id"),
        (b"e1|2025-01-01\n", "--column NUMBER"),
        (b"e1\ne2,e3\n", "line 2: it has 2 columns"),
        (
            b"e1\r\n\r\ne2\tx\r\n",
            "line 3: \"e2\\tx\" seems to hold several columns",
        ),
        (b"e1\re2\rNULL", "line 3: \"NULL\" is a NULL"),
        (b"e1\n\n\n\\N\n", "line 4"),
        (b"Processed events\ne1\n", "title"),
        (b"e1\n1.23457E+17\n", "spreadsheet"),
        (b"'e1'\n", "quote"),
        (b"```\ne1\n```\n", "quote"),
        (b"e1\n\xef\xbb\xbfe2\n", "invisible"),
        (b"e1\n\x1b[31me2\n", "\\u{1b}"),
        (b"e1\n00000000-0000-0000-0000-000000000000\n", "nil UUID"),
        (b"+----+\n| id |\n+----+\n| e1 |\n", "mysql --batch"),
        (b"{\"id\":\"e1\"}\n", "plain CSV"),
        (b"e1\n\"e2\ne3", "not closed"),
        (unclosed.as_bytes(), "longer than 1 MiB"),
    ];
    for (file, cause) in files {
        let ran = import(&db, "billing.credit", file).await;
        ran.exits(FAILED)
            .says("nothing was imported")
            .says(cause)
            .omits("\x1b");
        assert_eq!(db.int("SELECT count(*) FROM idem_claims").await, 0);
    }
    import(&db, "cloud", b"event_id,source\ne1,shop\n")
        .await
        .exits(FAILED)
        .says("--column");
}
