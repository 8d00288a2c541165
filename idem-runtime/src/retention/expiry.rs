//! Which rows have expired.
//!
//! Each statement reads the retention and the clock for itself, so a retention that a deploy has
//! just raised holds at once. Nothing expires whose handler is unknown or keeps it forever.

use crate::Backend;
use crate::backend::Selection;

/// The kinds of row that expire.
#[derive(Clone, Copy)]
pub(super) enum Expiring {
    Claims,
    Attempts,
}

impl Expiring {
    pub(super) fn expired<DB: Backend>(self) -> Selection {
        match self {
            Self::Claims => {
                // One comparison passes over most rows, without a look at their handler.
                let clock = DB::CLAIM_CLOCK;
                let old = format!(
                    "claimed_at < (SELECT {clock} - min(retention_secs) FROM idem_handlers)"
                );
                claims(old).narrowed(&outlived(&claim_age::<DB>()))
            }
            Self::Attempts => {
                let age = format!("((SELECT {}) - started_at) / 1000", DB::NOW_MS);
                let condition = format!("settled = 1 AND {}", outlived(&age));
                selection("idem_attempts", "claim", condition)
            }
        }
    }
}

pub(super) fn live_claims<DB: Backend>() -> Selection {
    claims(format!("NOT {}", outlived(&claim_age::<DB>())))
}

/// The expired claims of handlers whose retention is under `limit_secs`.
pub(super) fn short_lived_claims<DB: Backend>(limit_secs: i64) -> Selection {
    let age = format!("least({}, {limit_secs})", claim_age::<DB>());
    claims(outlived(&age))
}

fn claim_age<DB: Backend>() -> String {
    format!("(SELECT {}) - claimed_at", DB::CLAIM_CLOCK)
}

/// Strictly greater, because an age in whole seconds can be up to a second too high.
fn outlived(age_secs: &str) -> String {
    format!(
        "EXISTS (SELECT 1 FROM idem_handlers WHERE id = handler AND {age_secs} > retention_secs)"
    )
}

fn claims(condition: String) -> Selection {
    selection("idem_claims", "digest", condition)
}

fn selection(table: &str, key: &'static str, condition: String) -> Selection {
    Selection {
        table: table.to_owned(),
        storage: table.to_owned(),
        key,
        condition,
    }
}
