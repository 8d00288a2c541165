//! Stripe's webhook signature: `Stripe-Signature: t=<unix time>,v1=<HMAC of "<time>.<body>">`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

/// Stripe signs each retry afresh, so an older signature is a replay.
const TOLERANCE: Duration = Duration::from_mins(5);

pub fn is_valid(secret: &str, header: &str, body: &[u8]) -> bool {
    let values = |prefix| {
        header
            .split(',')
            .filter_map(move |pair| pair.trim().strip_prefix(prefix))
    };
    let Some(time) = values("t=").next().and_then(|time| time.parse().ok()) else {
        return false;
    };
    let expected = mac(secret, time, body);
    // There are several while a secret is being rolled. `verify_slice` takes constant time.
    let mut signatures = values("v1=").filter_map(|signature| hex::decode(signature).ok());
    now().abs_diff(time) <= TOLERANCE.as_secs()
        && signatures.any(|signature| expected.clone().verify_slice(&signature).is_ok())
}

/// The header that Stripe would send.
pub fn sign(secret: &str, time: u64, body: &[u8]) -> String {
    let signature = mac(secret, time, body).finalize().into_bytes();
    format!("t={time},v1={}", hex::encode(signature))
}

pub fn now() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs()
}

fn mac(secret: &str, time: u64, body: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(secret.as_bytes())
        .map(|mac: Hmac<Sha256>| mac.chain_update(format!("{time}.")).chain_update(body))
        .expect("HMAC takes a key of any length")
}
