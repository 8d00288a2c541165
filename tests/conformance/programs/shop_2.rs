//! The shop's second release, which changes something in every handler.

#[macro_use]
mod service;

service! {
    credit(Deposited): [key = "id", strategy = "dedup_table", name = "credit"];
    pay(Paid): [key = "id", strategy = "dedup_table", name = "payment"];
    refund(Refunded): [key = "source, id", strategy = "dedup_table", name = "refund"];
    stock(Counted): [key = "id", strategy = "versioned", name = "stock", entity = "sku, depot", version = "seq"];
    price(Priced): [key = "id", strategy = "versioned", name = "price", entity = "source", version = "epoch, seq"];
    close(Closed): [key = "id", strategy = "versioned", name = "close", entity = "order_id", version = "seq", stream = "sales"];
    log(Logged): [key = "id", strategy = "dedup_table", name = "log", retention = "7d"];
}
