//! idem-consumer
