//! How far a group's commits are behind the ends of its partitions.

use std::time::Duration;

use rdkafka::Offset;
use rdkafka::consumer::{Consumer, ConsumerContext};
use rdkafka::error::KafkaResult;

const LIMIT: Duration = Duration::from_secs(2);

/// The records past the commits of this member's partitions, or `None` if it has none. It blocks.
pub(super) fn measure<C: ConsumerContext>(client: &impl Consumer<C>) -> KafkaResult<Option<u64>> {
    let assigned = client.assignment()?;
    if assigned.count() == 0 {
        // A member also has no partitions when it cannot reach the cluster.
        let subscribed = client.subscription()?;
        let literal = subscribed
            .elements()
            .into_iter()
            .map(|each| each.topic().to_owned())
            .find(|topic| !topic.starts_with('^'));
        return client
            .fetch_metadata(literal.as_deref(), LIMIT)
            .map(|_| None);
    }
    let edges = |edge| {
        let mut partitions = assigned.clone();
        partitions.set_all_offsets(edge)?;
        client.offsets_for_times(partitions, LIMIT)
    };
    let (starts, ends) = (edges(Offset::Beginning)?, edges(Offset::End)?);
    let commits = client.committed_offsets(assigned, LIMIT)?;
    let behind = ends.elements().into_iter().map(|end| {
        let from = [&starts, &commits]
            .into_iter()
            .filter_map(|list| {
                list.find_partition(end.topic(), end.partition())?
                    .offset()
                    .to_raw()
            })
            .max()?;
        u64::try_from(end.offset().to_raw()? - from.max(0)).ok()
    });
    Ok(Some(behind.flatten().sum()))
}
