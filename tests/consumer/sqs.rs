//! SQS queues that are missing or too small.

use aws_sdk_sqs::types::QueueAttributeName;
use idem_consumer::{Error, Message, SourceError};
use idem_support::database::TestDb;
use sqlx::Postgres;

use crate::brokers::sqs::Sqs;
use crate::brokers::{Broker, broker_tests};
use crate::fixture::{Script, consumer, dead_letters};

broker_tests!([sqs] create:
    a_missing_queue_is_an_error,
    a_dead_letter_too_large_for_its_queue_is_parked_in_the_store,
);

async fn a_missing_queue_is_an_error(sqs: &Sqs, db: &TestDb<Postgres>) {
    let source =
        idem_consumer::sqs::SqsSource::new(sqs.client.clone(), format!("{}-missing", sqs.url));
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
