//! Refuses fields whose names say that they are no identity.

use syn::{Error, Member};

use crate::field::Field;
use crate::path::Role;
use crate::reading::Reading;
use crate::words::Words;

/// What a suspect name describes.
#[derive(Clone, Copy)]
pub enum Suspect {
    Hash,
    Payload,
    /// Something that the broker or the consumer attaches to one delivery.
    Delivery,
    Time,
}

/// At most one error for each option, since one fix usually replaces the whole list.
pub fn check(fields: &[Field]) -> impl Iterator<Item = Error> {
    fields
        .chunk_by(|a, b| a.role == b.role)
        .filter_map(|list| list.iter().find_map(check_field))
}

fn check_field(field: &Field) -> Option<Error> {
    let segments = field
        .segments
        .iter()
        .filter(|segment| matches!(segment.member, Member::Named(_)));
    let mut names: Vec<_> = segments.map(|segment| Words::of(&segment.name())).collect();
    let last = names
        .pop()
        .unwrap_or_else(|| Words::of(&field.root.to_string()));
    // `received_at.seconds` is as bad as `received_at`, but `payload.amount` and `digest.id` are plain fields.
    let outer = names.iter().filter(|_| !is_id(&last)).filter_map(suspect);
    let outer = outer.filter(|suspect| !matches!(suspect, Suspect::Payload));
    let is_whole_message = field.segments.is_empty() && last.ends_in("event message msg");
    let suspects = suspect(&last).or(is_whole_message.then_some(Suspect::Payload));
    let problem = suspects
        .into_iter()
        .chain(outer)
        .filter(|suspect| {
            !(matches!(suspect, Suspect::Time) && field.reading.is_some_and(Reading::is_time))
        })
        .find_map(|suspect| problem(suspect, field.role));

    let (label, fix) = (field.label(), field.role.fix());
    let message = match problem {
        Some(problem) => format!(
            "`{label}` {problem}\nhelp: {fix}\n\
             help: if `{label}` is the same on every copy and sound here, add `assume_stable = \"why\"`"
        ),
        None if field.segments.iter().any(|segment| segment.is_call) => format!(
            "`{label}` calls a method, and idem cannot see whether it returns the same for every copy; \
             if it does not, {}\nhelp: name the field itself\n\
             help: if the method only reads a field, add `assume_stable = \"why\"`",
            field.role.harm()
        ),
        None => return None,
    };
    Some(Error::new(field.span, message))
}

/// Whether a type or its field is named like something that is no identity.
pub fn is_suspect(name: &str) -> bool {
    suspect(&Words::of(name)).is_some()
}

pub fn is_id(name: &Words) -> bool {
    name.ends_in("id uuid guid")
}

pub fn suspect(name: &Words) -> Option<Suspect> {
    const OF_ONE_DELIVERY: &str = "ack_id consumer_seq consumer_sequence consumed_at delivery_attempt \
        delivery_count delivery_tag deliverytag dequeue_count lock_token pop_receipt receipt_handle \
        receipthandle receive_count received_at receive_time received_time redelivered redelivery_count \
        retry_count stream_seq stream_sequence";
    const SIGNATURES: &str = "sig signature signature_256 signature_header";
    const TIME_ENDINGS: &str = "at time ts datetime created updated modified now \
        at_ms at_ns at_us at_secs at_unix at_utc time_ms time_ns time_us ts_ms ts_ns ts_us millis micros nanos";
    if name.has_hash() || name.has("etag e_tag") || name.ends_in(SIGNATURES) {
        Some(Suspect::Hash)
    } else if name.has(OF_ONE_DELIVERY) {
        Some(Suspect::Delivery)
    } else if is_id(name) {
        None
    } else if name.has("offset") {
        Some(Suspect::Delivery)
    } else if name.has("timestamp") || name.ends_in(TIME_ENDINGS) {
        Some(Suspect::Time)
    } else if name
        .ends_in("payload body content json raw bytes raw_event raw_message payload_text body_text")
    {
        Some(Suspect::Payload)
    } else {
        None
    }
}

/// What would go wrong, or `None` if such a field suits the role.
fn problem(suspect: Suspect, role: Role) -> Option<String> {
    let harm = role.harm();
    Some(match (suspect, role) {
        (Suspect::Delivery, _) => {
            format!(
                "belongs to one delivery: a message that is sent again gets a new one, so {harm}"
            )
        }
        // The producer wrote these, and a mismatch is an error that someone will see.
        (_, Role::Verify) => return None,
        (Suspect::Hash | Suspect::Payload, Role::Version) => {
            "does not rise with each change, so newer messages would be dropped as stale".to_owned()
        }
        (Suspect::Time, Role::Version) => {
            "looks like a time: two changes in one tick tie, which fails the second, and one stamped by a clock \
            that is behind is dropped as stale\n\
            help: to let the latest time win, write `as time` after it, or `as unix_time` if it is an integer"
                .to_owned()
        }
        (Suspect::Hash, _) => format!(
            "looks like a hash: it changes when the producer serialises a copy anew, so {harm}, \
             and two messages with equal content share it, so one would be lost"
        ),
        (Suspect::Payload, _) => format!(
            "looks like the message's content: it changes when the producer serialises a copy anew, so {harm}, \
             and two messages can be equal, so one would be lost"
        ),
        (Suspect::Time, _) => format!(
            "looks like a time: two messages in one tick share it, so one would be lost, \
             and if a resend is stamped anew, {harm}"
        ),
    })
}
