//! The trace context travels with a message.

use idem_support::database::TestDb;
use opentelemetry::Context;
use opentelemetry::propagation::text_map_propagator::FieldIter;
use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
use opentelemetry::trace::{SpanContext, TraceContextExt, TraceFlags, TraceId, TraceState};
use tracing::Instrument;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::layer::SubscriberExt;

use super::fixture::{Scripted, labelled, publish, publish_labels};

/// Stands in for the SDK's, which would add much to the build.
#[derive(Debug)]
struct Propagator;

impl TextMapPropagator for Propagator {
    fn inject_context(&self, context: &Context, injector: &mut dyn Injector) {
        if context.span().span_context().is_valid() {
            injector.set(
                "traceparent",
                context.span().span_context().trace_id().to_string(),
            );
            injector.set("tracestate", String::new());
        }
    }

    fn extract_with_context(&self, context: &Context, _: &dyn Extractor) -> Context {
        context.clone()
    }

    fn fields(&self) -> FieldIter<'_> {
        FieldIter::new(&[])
    }
}

/// On one thread, so that the subscriber is this test's alone.
#[tokio::test]
async fn a_message_carries_the_trace_of_its_handler() {
    opentelemetry::global::set_text_map_propagator(Propagator);
    let db = TestDb::<sqlx::Sqlite>::create().await;
    let (store, sink) = (db.store().await, Scripted::confirming());
    publish_labels(&store, &["k:untraced"]).await;

    let layer = tracing_opentelemetry::layer();
    let _subscribed = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
    let request = tracing::info_span!("request");
    let trace_id = TraceId::from(42);
    let remote = SpanContext::new(
        trace_id,
        7.into(),
        TraceFlags::SAMPLED,
        true,
        TraceState::NONE,
    );
    request
        .set_parent(Context::new().with_remote_span_context(remote))
        .unwrap();
    let own = labelled("k:own").with_header("traceparent", "the caller's");
    publish(&store, vec![labelled("k:traced"), own])
        .instrument(request)
        .await;

    let relay = sink.start(&store);
    sink.until_confirmed(3).await;
    relay.stop().await;
    let sent = sink.envelopes();
    let parent = |index: usize| {
        sent[index]
            .message
            .header("traceparent")
            .map(|it| String::from_utf8_lossy(it).into_owned())
    };
    let expected =
        [None, Some(&*trace_id.to_string()), Some("the caller's")].map(|it| it.map(str::to_owned));
    assert_eq!([0, 1, 2].map(parent), expected);
    assert_eq!(sent[1].message.header("tracestate"), None);
}
