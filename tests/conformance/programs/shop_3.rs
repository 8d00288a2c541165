//! The shop's third release, which changes more and keeps the second's acknowledgements.

#[macro_use]
mod service;

service! {
    pay(Paid): [key = "id", strategy = "dedup_table", name = "paid",
        acknowledge = "name pay -> payment"];
    refund(Refunded): [key = "id, source", strategy = "dedup_table", name = "refund",
        acknowledge = "refund: key id -> source, id"];
    price(Priced): [key = "id", strategy = "versioned", name = "price", entity = "source", version = "epoch",
        acknowledge = "price: version seq -> epoch, seq"];
}
