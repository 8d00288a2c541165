//! Another service, which has chosen one of the shop's names and one of its streams.

#[macro_use]
mod service;

service! {
    notify(Refunded): [key = "id", strategy = "dedup_table", name = "refund"];
    index(Priced): [key = "id", strategy = "versioned", name = "index", entity = "source", version = "seq", stream = "price"];
}
