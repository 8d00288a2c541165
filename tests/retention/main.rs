//! Pruning on every database, and the partitioned layout on PostgreSQL.

mod harness;

mod layouts;
mod partitions;
mod rollover;
mod schedule;
mod sweeping;
