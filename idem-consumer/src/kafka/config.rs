//! Turns the user's client configuration into one that cannot lose messages.

use std::time::Duration;

use rdkafka::ClientConfig;

use crate::BoxError;

/// Used where the user's configuration is silent.
const DEFAULTS: [(&str, &str); 6] = [
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "earliest"),
    ("auto.commit.interval.ms", "1000"),
    // librdkafka would read 100,000 records ahead, and rest for a second whenever it has enough.
    ("queued.min.messages", "2000"),
    ("queued.max.messages.kbytes", "4096"),
    ("fetch.queue.backoff.ms", "10"),
];

/// The same for a producer.
const PRODUCER_DEFAULTS: [(&str, &str); 3] = [
    ("enable.idempotence", "true"),
    ("partitioner", "murmur2_random"),
    // A key's next message waits for this one's report.
    ("linger.ms", "0"),
];

fn with_defaults(given: &ClientConfig, defaults: &[(&str, &str)]) -> ClientConfig {
    let mut config = given.clone();
    for &(name, value) in defaults {
        // librdkafka also takes a topic's settings with this prefix, and has another name for one.
        let alias = name.replace("linger.ms", "queue.buffering.max.ms");
        let spellings = [name, &format!("topic.{name}"), &alias];
        if spellings.iter().all(|it| given.get(it).is_none()) {
            config.set(name, value);
        }
    }
    config
}

pub(super) fn make_confirming(given: &ClientConfig) -> Result<ClientConfig, BoxError> {
    let config = with_defaults(given, &PRODUCER_DEFAULTS);
    let effective = config.create_native_config()?;
    // A topic's settings can be read only once one of them is set, as `partitioner` is.
    let refusal = if effective.get("acks")? != "-1" {
        "set `acks=all`: with less, a record that was confirmed is lost when its leader fails"
    } else if effective.get("delivery.report.only.error")? != "false" {
        "remove `delivery.report.only.error`: a message stays in the outbox until its report comes"
    } else if given.get("transactional.id").is_some() {
        "remove `transactional.id`: the relay begins no Kafka transaction"
    } else {
        return Ok(config);
    };
    Err(refusal.into())
}

pub(super) fn make_safe(given: &ClientConfig) -> Result<ClientConfig, BoxError> {
    if given.get("group.id").is_none_or(str::is_empty) {
        return Err("set `group.id`: Kafka keeps a consumer's offsets under it".into());
    }
    let mut config = with_defaults(given, &DEFAULTS);
    // People turn this off to be safe. Here it commits only what `ack` has stored, and it also
    // commits when a partition is revoked.
    config.set("enable.auto.commit", "true");

    // librdkafka's own view has one spelling for each value.
    let effective = config.create_native_config()?;
    if effective.get("enable.auto.offset.store")? != "false" {
        return Err(
            "remove `enable.auto.offset.store=true`: it commits a record when it is \
            polled, so a crash would lose the records that were not finished"
                .into(),
        );
    }
    if effective.get("auto.offset.reset")? == "largest" {
        return Err(
            "remove `auto.offset.reset=latest`: it skips the records of any partition \
            with no valid committed offset, such as a new one. To start a group at the end, \
            commit those offsets once: `kafka-consumer-groups.sh --reset-offsets --to-latest`"
                .into(),
        );
    }
    if effective.get("isolation.level")? != "read_committed" {
        return Err(
            "remove `isolation.level=read_uncommitted`: it delivers the records of aborted \
            transactions, which their producer never meant to be applied"
                .into(),
        );
    }
    Ok(config)
}

/// Whether a topic that does not exist is a mistake. A pattern may match nothing yet.
pub(super) fn topics_must_exist(config: &ClientConfig, topics: &[&str]) -> Result<bool, BoxError> {
    let creates = config
        .create_native_config()?
        .get("allow.auto.create.topics")?
        == "true";
    Ok(!creates && !topics.iter().any(|topic| topic.starts_with('^')))
}

/// How often to poll while no records are wanted. A rebalance waits for every member's next poll.
pub(super) fn poll_interval(config: &ClientConfig) -> Result<Duration, BoxError> {
    let longest = config.create_native_config()?.get("max.poll.interval.ms")?;
    Ok((Duration::from_millis(longest.parse()?) / 4).min(Duration::from_secs(1)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Result<ClientConfig, BoxError> {
        make_safe(ClientConfig::new().set("group.id", "g").set(name, value))
    }

    #[test]
    fn settings_that_lose_messages_are_refused_in_every_spelling() {
        for (name, value, advice) in [
            (
                "enable.auto.offset.store",
                "true",
                "enable.auto.offset.store",
            ),
            ("enable.auto.offset.store", "1", "enable.auto.offset.store"),
            ("auto.offset.reset", "latest", "auto.offset.reset"),
            ("auto.offset.reset", "END", "auto.offset.reset"),
            ("topic.auto.offset.reset", "largest", "auto.offset.reset"),
            ("isolation.level", "read_uncommitted", "isolation.level"),
            ("group.id", "", "group.id"),
        ] {
            let error = with(name, value).unwrap_err().to_string();
            assert!(error.contains(advice), "{name}={value}: {error}");
        }
    }

    #[test]
    fn a_producer_that_cannot_confirm_is_refused_in_every_spelling() {
        let with = |name, value| make_confirming(ClientConfig::new().set(name, value));
        for (name, value, advice) in [
            ("acks", "1", "acks=all"),
            ("request.required.acks", "0", "acks=all"),
            ("topic.acks", "1", "acks=all"),
            ("delivery.report.only.error", "1", "remove"),
            ("transactional.id", "t", "remove"),
        ] {
            let error = with(name, value).unwrap_err().to_string();
            assert!(error.contains(advice), "{name}={value}: {error}");
        }
        assert!(with("acks", "all").is_ok());
        let lingering = with("queue.buffering.max.ms", "5").unwrap();
        assert_eq!(lingering.get("linger.ms"), None);
    }

    #[test]
    fn safe_settings_are_kept_and_commits_stay_on() {
        let strict = with("auto.offset.reset", "error").unwrap();
        assert_eq!(strict.get("auto.offset.reset"), Some("error"));

        let cautious = with("enable.auto.commit", "false").unwrap();
        assert_eq!(cautious.get("enable.auto.commit"), Some("true"));
        assert_eq!(cautious.get("enable.auto.offset.store"), Some("false"));
        assert_eq!(cautious.get("auto.offset.reset"), Some("earliest"));
    }
}
