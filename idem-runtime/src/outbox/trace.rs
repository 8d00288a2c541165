//! The publisher's trace context, as headers.

use opentelemetry::global;
use opentelemetry::propagation::Injector;
use opentelemetry::trace::TraceContextExt;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::tables::Header;

/// Adds what the program's propagator writes for the current span. A header that is there stays.
pub(super) fn add_context(headers: &mut Vec<Header>) {
    let mut context = Span::current().context();
    if !context.span().span_context().is_valid() {
        // The program may use OpenTelemetry without `tracing`.
        context = opentelemetry::Context::current();
    }
    global::get_text_map_propagator(|it| it.inject_context(&context, &mut Missing(headers)));
}

struct Missing<'a>(&'a mut Vec<Header>);

impl Injector for Missing<'_> {
    fn set(&mut self, name: &str, value: String) {
        // SQS refuses an empty value, which `tracestate` usually has.
        if !value.is_empty() && !self.0.iter().any(|it| it.name.eq_ignore_ascii_case(name)) {
            self.0.push(Header::new(name, value));
        }
    }
}
