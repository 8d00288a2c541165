//! A service in which two handlers have one name, and two others keep one entity's versions apart.

#[macro_use]
mod service;

service! {
    bill(Billed): [key = "id", strategy = "dedup_table", name = "orders.placed"];
    ship(Shipped): [key = "id", strategy = "dedup_table", name = "orders.placed"];
    upsert(Updated): [key = "id", strategy = "versioned", name = "upsert", entity = "order_id", version = "seq"];
    delete(Deleted): [key = "id", strategy = "versioned", name = "delete", entity = "order_id", version = "seq"];
}
