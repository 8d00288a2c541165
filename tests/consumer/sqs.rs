//! SQS queues that are missing, too small or unreadable, and deletes that fail.

use aws_sdk_sqs::config::retry::RetryConfig;
use aws_sdk_sqs::types::QueueAttributeName;
use axum::http::StatusCode;
use idem_consumer::sqs::SqsSource;
use idem_consumer::{Error, Message, Source, SourceError};
use idem_support::database::TestDb;
use idem_support::proxy::{Cut, Point};
use sqlx::Postgres;

use crate::brokers::sqs::{Sqs, client};
use crate::brokers::{Broker, broker_tests};
use crate::fixture::{Script, consumer, dead_letters, event};

broker_tests!([sqs] create:
    a_missing_queue_is_an_error,
    a_dead_letter_too_large_for_its_queue_is_parked_in_the_store,
    a_lasting_kms_error_is_an_error,
);
broker_tests!([sqs] create_ordered: a_failed_delete_does_not_make_a_message_run_last);

async fn a_missing_queue_is_an_error(sqs: &Sqs, db: &TestDb<Postgres>) {
    let source = SqsSource::new(sqs.client.clone(), format!("{}-missing", sqs.url));
    let running = Script::succeeding().start(consumer(&db.store().await, source));
    assert!(matches!(
        running.error().await,
        Error::Source(SourceError::Fatal(_))
    ));
}

async fn a_dead_letter_too_large_for_its_queue_is_parked_in_the_store(
    sqs: &Sqs,
    db: &TestDb<Postgres>,
) {
    let (store, small) = (db.store().await, Sqs::create().await);
    let shrink = sqs.client.set_queue_attributes().queue_url(&small.url);
    shrink
        .attributes(QueueAttributeName::MaximumMessageSize, "1024")
        .send()
        .await
        .unwrap();
    sqs.publish(vec![Message::new("x".repeat(2000))]).await;
    let source = sqs.source().await.dead_letter_queue(&small.url);
    let running = Script::succeeding().start(consumer(&store, source));
    sqs.until_drained().await;
    running.stop().await;
    assert_eq!(dead_letters(&store).await.len(), 1);
    small.remove().await;
}

async fn a_failed_delete_does_not_make_a_message_run_last(sqs: &Sqs, _: &TestDb<Postgres>) {
    let messages = ["old", "new"].map(|id| event(id).with_key("group"));
    sqs.publish(messages.into()).await;
    let config = client(sqs.proxy.url()).config().to_builder();
    let client =
        aws_sdk_sqs::Client::from_conf(config.retry_config(RetryConfig::disabled()).build());
    let source = SqsSource::new(client, &sqs.url);

    sqs.proxy
        .cut(Cut::Request(Point::Word("DeleteMessageBatch")));
    let [old, new] = <[_; 2]>::try_from(source.receive(10).await.unwrap()).unwrap();
    assert!(source.ack(vec![old.receipt]).await.is_err());
    source.ack(vec![new.receipt]).await.unwrap();
    assert_eq!(
        sqs.unacked().await,
        2,
        "the old message would come again alone"
    );
}

/// moto has no KMS errors, so a stub answers as SQS does.
async fn a_lasting_kms_error_is_an_error(sqs: &Sqs, db: &TestDb<Postgres>) {
    let stub = axum::Router::new().fallback(async || {
        let code = [("x-amzn-query-error", "KMS.DisabledException;Sender")];
        let body = r#"{"__type": "com.amazonaws.sqs#KmsDisabled", "message": "disabled"}"#;
        (StatusCode::BAD_REQUEST, code, body)
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, stub).into_future());

    let source = SqsSource::new(client(&endpoint), &sqs.url);
    let running = Script::succeeding().start(consumer(&db.store().await, source));
    assert!(matches!(
        running.error().await,
        Error::Source(SourceError::Fatal(_))
    ));
}
