//! The decoder for CloudEvents, on events written here after the specification's JSON format and bindings.

use idem_consumer::Message;
use idem_consumer::cloudevents::{CloudEvent, decode};
use idem_runtime::{Tx, idempotent};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{TestBackend, record};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::fixture::{consumer, parked, queue};

database_tests!(sqlite: an_event_applies_once_in_whichever_modes_it_comes);

#[derive(Debug, Deserialize, PartialEq, Serialize)]
struct Deposit {
    wei: u128,
}

const DATA: &str = r#"{"wei": 340282366920938463463374607431768211455}"#;
const DATA_BASE64: &str = "eyJ3ZWkiOiAzNDAyODIzNjY5MjA5Mzg0NjM0NjMzNzQ2MDc0MzE3NjgyMTE0NTV9";

/// An id with everything that HTTP and NATS escape.
const ID: &str = "€ \"5%41\"";

fn structured(member: &str) -> Message {
    let id = json!(ID);
    Message::new(format!(
        r#"{{"specversion": "1.0", "type": "deposited", "source": "/bank", "id": {id}, "subject": null,
            "time": "2027-01-31T09:30:00Z", "retries": 5, {member}}}"#
    ))
}

fn binary(body: impl Into<Vec<u8>>, prefix: &str, id: &str) -> Message {
    let attributes = [
        ("specversion", "1.0"),
        ("type", "deposited"),
        ("source", "/bank"),
        ("id", id),
        ("time", "2027-01-31T09:30:00Z"),
        ("retries", "5"),
    ];
    let add =
        |message: Message, (name, value)| message.with_header(format!("{prefix}{name}"), value);
    attributes.into_iter().fold(Message::new(body.into()), add)
}

/// One event, in each way that it can travel.
fn every_form() -> Vec<Message> {
    let in_json = structured(&format!(
        r#""datacontenttype": "application/json", "data": {DATA}"#
    ));
    let typed = |message: Message, header| message.with_header(header, "application/json");
    vec![
        in_json.clone(),
        // Headers may repeat the attributes of a structured event.
        in_json
            .with_header(
                "Content-Type",
                "Application/CloudEvents+JSON; charset=UTF-8",
            )
            .with_header("ce_id", ID),
        structured(&format!(
            r#""datacontenttype": "application/json", "data_base64": "{DATA_BASE64}""#
        )),
        typed(binary(DATA, "ce_", ID), "content-type"),
        typed(
            binary(DATA, "ce-", "%E2%82%ac%20%225%2541%22"),
            "ce-datacontenttype",
        ),
        typed(
            binary(DATA, "Ce-", r#""%E2%82%AC \"5%2541\"""#),
            "Content-Type",
        ),
        typed(binary(DATA, "cloudEvents_", ID), "amqp.content_type"),
        typed(binary(DATA, "cloudEvents:", ID), "amqp.content_type"),
    ]
}

fn event<T: DeserializeOwned>(message: &Message) -> CloudEvent<T> {
    decode(message).unwrap().unwrap()
}

#[test]
fn every_form_decodes_to_one_event() {
    let first = event::<Deposit>(&every_form()[0]);
    assert_eq!(
        [&first.source, &first.id, &first.r#type],
        ["/bank", ID, "deposited"]
    );
    assert_eq!((&first.subject, first.data.wei), (&None, u128::MAX));
    assert_eq!(first.time.as_deref(), Some("2027-01-31T09:30:00Z"));
    assert_eq!(
        json!(first.attributes),
        json!({"datacontenttype": "application/json", "retries": "5"})
    );
    for (index, message) in every_form().iter().enumerate() {
        assert_eq!(event::<Deposit>(message), first, "form {index}");
    }
}

async fn an_event_applies_once_in_whichever_modes_it_comes<DB: TestBackend>(db: &TestDb<DB>) {
    #[idempotent(key = "source, id", strategy = "dedup_table", verify = "data")]
    async fn credit<DB: TestBackend>(
        tx: &mut Tx<DB>,
        event: &CloudEvent<Deposit>,
    ) -> sqlx::Result<()> {
        record(&mut *tx, &event.source).await
    }

    let store = db.store().await;
    let from_elsewhere = binary(DATA, "ce_", ID).with_header("ce_source", "/shop");
    let queue = queue(
        every_form()
            .into_iter()
            .chain([from_elsewhere, Message::tombstone()]),
    );
    consumer(&store, queue.source())
        .until(queue.drained())
        .run_with(
            decode,
            |slot, event| async move { credit(slot, &event).await },
        )
        .await
        .unwrap();
    assert_eq!(db.effects().await, ["/bank", "/shop"]);
    assert_eq!(parked(&store).await, []);
}

#[test]
fn data_that_is_absent_or_not_json_reads_the_same_in_both_modes() {
    let of_type = |body: &[u8], name| binary(body, "ce_", ID).with_header("content-type", name);
    let xml = structured(r#""datacontenttype": "application/xml", "data": "<a/>""#);
    for message in [xml, of_type(b"<a/>", "application/xml")] {
        assert_eq!(event::<String>(&message).data, "<a/>");
        let error = decode::<Deposit>(&message).unwrap_err().to_string();
        assert!(
            error.contains("not JSON") && !error.contains("<a/>"),
            "{error}"
        );
    }
    let avro = structured(r#""datacontenttype": "application/avro", "data_base64": "AP8=""#);
    for message in [avro, of_type(&[0, 255], "application/avro")] {
        assert_eq!(event::<Option<Vec<u8>>>(&message).data, Some(vec![0, 255]));
    }
    for message in [
        structured(r#""data": "1""#),
        of_type(br#""1""#, "application/vnd.x+json"),
    ] {
        assert_eq!(event::<Value>(&message).data, "1");
    }
    let mut tombstone = binary("", "ce_", ID);
    tombstone.body = None;
    for message in [
        structured(r#""data": null"#),
        structured(r#""other": 1"#),
        tombstone,
    ] {
        assert_eq!(event::<Option<Deposit>>(&message).data, None);
    }
}

#[test]
fn what_is_not_one_event_is_refused() {
    let declared = |format| Message::new("[]").with_header("content-type", format);
    let with_id = |id: &str| {
        Message::new(format!(
            r#"{{"specversion": "1.0", "type": "t", "source": "/", "id": {id}}}"#
        ))
    };
    assert_eq!(event::<()>(&with_id("7")).id, "7");
    for (message, why) in [
        (Message::new(DATA), "`specversion`"),
        (Message::new("[]"), "no CloudEvent"),
        (declared("application/cloudevents-batch+json"), "batch"),
        (declared("application/cloudevents+avro"), "other than JSON"),
        (binary(DATA, "ce_", ""), "`id`"),
        (binary(DATA, "ce-", "%C0%A0"), "not UTF-8"),
        (
            binary(DATA, "ce_", ID).with_header("ce_specversion", "0.3"),
            "not 1.0",
        ),
        (with_id("null"), "`id`"),
        (with_id("123456789012345678901234567890"), "not a string"),
        (structured(r#""data": 1, "data_base64": "MQ==""#), "both"),
        (structured(r#""data_base64": "?""#), "not base64"),
    ] {
        let error = decode::<Value>(&message).unwrap_err().to_string();
        assert!(error.contains(why), "{why}: {error}");
    }
}
