//! The order of the checks, and cutting a failing schedule down.

use std::fmt::Debug;

use super::failure::{Failure, Fault};
use super::json::Json;
use super::keys;
use super::outbox::repeat_published;
use super::schedule::Schedule;
use super::trial::Subject;
use crate::Backend;

#[derive(Clone, Copy, Debug)]
pub(super) struct Effort {
    pub(super) seed: u64,
    pub(super) random_schedules: usize,
    pub(super) reorders: bool,
}

pub(super) async fn find_fault<DB: Backend, S: PartialEq + Debug>(
    subject: &Subject<'_, DB, S>,
    payloads: &[Vec<u8>],
    effort: Effort,
) -> Result<(), Failure> {
    let search = Search { subject, payloads };
    let expected = search
        .check_clean_deliveries()
        .await
        .map_err(Failure::clean)?;
    for schedule in Schedule::generate(
        payloads.len(),
        effort.reorders,
        effort.random_schedules,
        effort.seed,
    ) {
        if let Err(fault) = search.check_schedule(&schedule, &expected).await {
            let (schedule, fault) = search.shorten(schedule, fault).await;
            return Err(Failure::scheduled(&fault, effort.seed, &schedule));
        }
    }
    Ok(())
}

struct Search<'a, 'subject, DB: Backend, S> {
    subject: &'a Subject<'subject, DB, S>,
    payloads: &'a [Vec<u8>],
}

impl<'a, DB: Backend, S: PartialEq + Debug> Search<'a, '_, DB, S> {
    /// Checks what needs no mishap to show, and returns the state that every schedule must leave.
    async fn check_clean_deliveries(&self) -> Result<S, Fault> {
        let Self { subject, payloads } = *self;
        for (message, payload) in payloads.iter().enumerate() {
            (subject.decodes)(payload).map_err(|error| Fault::Undecodable { message, error })?;
        }
        let clean = Schedule::clean(0..payloads.len());
        let first = subject.play(&clean, payloads).await;
        keys::are_distinct(&first.deliveries, payloads)?;
        let expected = first.end?;
        if first
            .deliveries
            .iter()
            .all(|delivery| delivery.calls.is_empty())
        {
            return Err(Fault::NothingHandled);
        }

        let second = subject.play(&clean, payloads).await;
        keys::are_stable(
            &first.deliveries,
            &second.deliveries,
            "decoded a second time",
        )?;
        keys::repeat_outbound(first.deliveries.iter().chain(&second.deliveries))?;
        let decodes = |payload: &[u8]| (subject.decodes)(payload).is_ok();
        for (change, rewritten) in [
            (
                "written with its fields in another order",
                self.rewritten(Json::reordered),
            ),
            (
                "given an extra field",
                self.rewritten(|json| json.extended(decodes)),
            ),
        ] {
            if rewritten != payloads {
                let trial = subject.play(&clean, &rewritten).await;
                keys::are_stable(&first.deliveries, &trial.deliveries, change)?;
            }
        }

        let again = second.end?;
        if again != expected {
            return Err(Fault::Unrepeatable {
                states: [format!("{expected:?}"), format!("{again:?}")],
            });
        }
        if first.deliveries.iter().any(|it| !it.published.is_empty()) {
            return Ok(expected);
        }
        // Later messages may undo earlier ones, but some must leave a trace on the way.
        for delivered in 0..payloads.len() {
            if subject
                .play(&Schedule::clean(0..delivered), payloads)
                .await
                .end?
                != expected
            {
                return Ok(expected);
            }
        }
        Err(Fault::NothingObserved)
    }

    fn rewritten(&self, rewrite: impl Fn(Json<'a>) -> Vec<u8>) -> Vec<Vec<u8>> {
        let payloads = self.payloads.iter();
        payloads
            .map(|payload| Json::parse(payload).map_or_else(|| payload.clone(), &rewrite))
            .collect()
    }

    async fn check_schedule(&self, schedule: &Schedule, expected: &S) -> Result<(), Fault> {
        let trial = self.subject.play(schedule, self.payloads).await;
        keys::repeat_outbound(&trial.deliveries)?;
        repeat_published(&trial.deliveries)?;
        let found = trial.end?;
        if found != *expected {
            return Err(Fault::StateDiffers {
                expected: format!("{expected:?}"),
                found: format!("{found:?}"),
            });
        }
        Ok(())
    }

    /// Leaves out messages and mishaps for as long as the same kind of fault remains.
    async fn shorten(&self, mut schedule: Schedule, mut fault: Fault) -> (Schedule, Fault) {
        while let Some(shorter) = self.first_shorter(&schedule, &fault).await {
            (schedule, fault) = shorter;
        }
        (schedule, fault)
    }

    async fn first_shorter(&self, schedule: &Schedule, fault: &Fault) -> Option<(Schedule, Fault)> {
        for shorter in schedule.shorter() {
            let clean = Schedule::clean(shorter.messages.iter().copied());
            // These messages may need one that was left out.
            if let Ok(expected) = self.subject.play(&clean, self.payloads).await.end
                && let Err(found) = self.check_schedule(&shorter, &expected).await
                && std::mem::discriminant(&found) == std::mem::discriminant(fault)
            {
                return Some((shorter, found));
            }
        }
        None
    }
}
