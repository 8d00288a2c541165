//! JetStream consumers that are unsafe, limited or gone.

use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, pull};
use idem_consumer::nats::NatsSource;
use idem_consumer::{Error, SourceError};
use idem_support::database::TestDb;
use sqlx::Postgres;

use crate::brokers::nats::Nats;
use crate::brokers::{Broker, broker_tests};
use crate::fixture::{Script, consumer, event, ids};

broker_tests!([nats] create:
    settings_that_lose_messages_are_refused,
    requests_keep_to_the_consumers_limits,
    a_deleted_consumer_is_an_error,
);

type Db = TestDb<Postgres>;

async fn source(
    nats: &Nats,
    name: &str,
    mut config: pull::Config,
) -> Result<NatsSource, SourceError> {
    config.durable_name = Some(name.to_owned());
    NatsSource::new(
        nats.jetstream
            .create_consumer_on_stream(config, &nats.name)
            .await
            .unwrap(),
    )
}

async fn settings_that_lose_messages_are_refused(nats: &Nats, _: &Db) {
    for (advice, config) in [
        (
            "Explicit",
            pull::Config {
                ack_policy: AckPolicy::All,
                ..Default::default()
            },
        ),
        (
            "max_deliver",
            pull::Config {
                max_deliver: 5,
                ..Default::default()
            },
        ),
    ] {
        let refused = source(nats, advice, config).await.unwrap_err();
        assert!(matches!(refused, SourceError::Fatal(why) if why.to_string().contains(advice)));
    }
}

async fn requests_keep_to_the_consumers_limits(nats: &Nats, db: &Db) {
    let ids = ids(20);
    nats.publish(ids.iter().map(|id| event(id)).collect()).await;
    let config = pull::Config {
        max_batch: 3,
        max_ack_pending: 5,
        max_expires: Duration::from_millis(200),
        ..Default::default()
    };
    let script = Script::succeeding();
    let running = script.start(consumer(
        &db.store().await,
        source(nats, "limited", config).await.unwrap(),
    ));
    script.until_outcomes(20).await;
    running.stop().await;
    assert_eq!(db.effects().await, ids);
}

async fn a_deleted_consumer_is_an_error(nats: &Nats, db: &Db) {
    let running = Script::succeeding().start(consumer(&db.store().await, nats.source().await));
    nats.jetstream
        .delete_consumer_from_stream(&nats.name, &nats.name)
        .await
        .unwrap();
    assert!(matches!(
        running.error().await,
        Error::Source(SourceError::Fatal(_))
    ));
}
