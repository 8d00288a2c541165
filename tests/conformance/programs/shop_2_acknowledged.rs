//! The shop's second release, with what its refusal said to write.

#[macro_use]
mod service;

service! {
    credit(Deposited): [key = "id", strategy = "dedup_table", name = "credit",
        acknowledge = "name deploy_the_shop::credit -> credit"];
    pay(Paid): [key = "id", strategy = "dedup_table", name = "payment",
        acknowledge = "name pay -> payment"];
    refund(Refunded): [key = "source, id", strategy = "dedup_table", name = "refund",
        acknowledge = "refund: key id -> source, id"];
    stock(Counted): [key = "id", strategy = "versioned", name = "stock", entity = "sku, depot", version = "seq",
        acknowledge = "stock: entity sku -> sku, depot"];
    price(Priced): [key = "id", strategy = "versioned", name = "price", entity = "source", version = "epoch, seq",
        acknowledge = "price: version seq -> epoch, seq"];
    close(Closed): [key = "id", strategy = "versioned", name = "close", entity = "order_id", version = "seq", stream = "sales",
        acknowledge = "close: stream close -> sales"];
    log(Logged): [key = "id", strategy = "dedup_table", name = "log", retention = "7d"];
}
