//! The shop as first released.

#[macro_use]
mod service;

service! {
    credit(Deposited): [key = "id", strategy = "dedup_table"];
    pay(Paid): [key = "id", strategy = "dedup_table", name = "pay"];
    refund(Refunded): [key = "id", strategy = "dedup_table", name = "refund"];
    stock(Counted): [key = "id", strategy = "versioned", name = "stock", entity = "sku", version = "seq"];
    price(Priced): [key = "id", strategy = "versioned", name = "price", entity = "source", version = "seq"];
    close(Closed): [key = "id", strategy = "versioned", name = "close", entity = "order_id", version = "seq"];
    log(Logged): [key = "id", strategy = "dedup_table", name = "log", retention = "1d"];
}
