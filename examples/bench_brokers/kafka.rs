//! rskafka also waits for all replicas. Each partition sends by itself, in batches of nearly the broker's limit.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use rskafka::{
    client::{
        ClientBuilder,
        partition::{Compression, OffsetAt, UnknownTopicHandling},
    },
    record::Record,
};

use crate::{Hub, brokers::Kafka};

const PARTITIONS: i32 = 3;
const BATCH_BYTES: usize = 900_000;

pub async fn round(hub: &Hub, kafka: &mut Kafka, topic: &str) -> Result<(Duration, Duration)> {
    kafka.create_topic(topic, PARTITIONS as usize, 1_048_588);
    let address = format!("127.0.0.1:{}", kafka.plain);
    let client = ClientBuilder::new(vec![address.clone()]).build().await?;
    let mut partitions = Vec::new();
    for number in 0..PARTITIONS {
        let partition = client.partition_client(topic, number, UnknownTopicHandling::Retry).await?;
        // Waits until it has a leader.
        partition.get_offset(OffsetAt::Latest).await?;
        partitions.push((partition, Vec::<Record>::new()));
    }
    let by_hub = hub.push(topic, format!("kafka://{address}/{topic}"), &[]).await?;

    for (partition, records) in &mut partitions {
        let end = partition.get_offset(OffsetAt::Latest).await?;
        while (records.len() as i64) < end {
            let (fetched, _) = partition.fetch_records(records.len() as i64, 1..8_000_000, 100).await?;
            records.extend(fetched.into_iter().map(|fetched| fetched.record));
        }
    }
    hub.check(partitions.iter().map(|(_, all)| all.iter().filter_map(|one| one.value.as_deref()).collect()).collect())?;

    let start = Instant::now();
    let sending = partitions.into_iter().map(|(partition, records)| {
        tokio::spawn(async move {
            let count = records.len() as i64;
            let batch = BATCH_BYTES / records.last().map_or(1, Record::approximate_size);
            let mut records = records.into_iter();
            while records.len() > 0 {
                partition.produce(records.by_ref().take(batch).collect(), Compression::NoCompression).await?;
            }
            ensure!(partition.get_offset(OffsetAt::Latest).await? == 2 * count, "the library lost records");
            Ok(())
        })
    });
    try_join_all(sending).await?.into_iter().collect::<Result<()>>()?;
    Ok((by_hub, start.elapsed()))
}
