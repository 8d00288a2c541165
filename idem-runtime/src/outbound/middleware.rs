//! reqwest middleware that keys a handler's POST and PATCH requests, at any call depth.
//!
//! ```
//! use idem_runtime::middleware::IdempotencyKeys;
//!
//! let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new())
//!     .with(IdempotencyKeys::new())
//!     .build();
//! ```

use http::{Extensions, HeaderName, HeaderValue, Method};
use reqwest::{Request, Response};
use reqwest_middleware::{Middleware, Next};
use sha2::{Digest, Sha256};

use super::key::take;
use super::step::Parts;
use crate::flow::Use;
use crate::{Ambient, Error, ErrorKind, OutboundKey, Result, Step};

/// Puts the running handler's outbound key on every POST and PATCH request.
///
/// The step is the request's method and path, unless it carries a [`RequestStep`]. A request that
/// already has the header is sent as it is. One that cannot be keyed safely is refused unsent: from
/// outside a handler, on a step that is in flight or already succeeded, or with other content than
/// the step's earlier try. Add retry middleware before this one or after it; both work.
#[derive(Clone, Debug)]
pub struct IdempotencyKeys {
    header: HeaderName,
    quoted: bool,
}

impl IdempotencyKeys {
    /// Sends the bare key in `Idempotency-Key`, as Stripe and Adyen expect.
    #[must_use]
    pub fn new() -> Self {
        Self {
            header: HeaderName::from_static("idempotency-key"),
            quoted: false,
        }
    }

    /// Sends the key in another header, such as `PayPal-Request-Id`.
    #[must_use]
    pub fn header(self, header: HeaderName) -> Self {
        Self { header, ..self }
    }

    /// Puts the key in double quotes, as the IETF draft expects.
    #[must_use]
    pub fn quoted(self) -> Self {
        Self {
            quoted: true,
            ..self
        }
    }
}

impl Default for IdempotencyKeys {
    fn default() -> Self {
        Self::new()
    }
}

/// Names a request's step, or opts it out. Attach it with `RequestBuilder::with_extension`.
#[derive(Clone, Debug)]
pub enum RequestStep {
    /// Made by [`RequestStep::named`].
    Named(StepName),
    /// Sends the request without a key, from anywhere: for a POST that is safe to repeat.
    Unkeyed,
}

impl RequestStep {
    /// Keys the request as [`Tx::outbound_key`](crate::Tx::outbound_key) would key `step`.
    pub fn named(step: impl Step) -> Self {
        Self::Named(StepName(
            step.parts()
                .into_iter()
                .map(|part| part.map(Into::into))
                .collect(),
        ))
    }
}

/// The parts of a named [`RequestStep`].
#[derive(Clone, Debug)]
pub struct StepName(Vec<Option<String>>);

impl Parts for StepName {
    fn parts(&self) -> Vec<Option<std::borrow::Cow<'_, str>>> {
        self.0
            .iter()
            .map(|part| part.as_deref().map(Into::into))
            .collect()
    }
}

#[async_trait::async_trait]
impl Middleware for IdempotencyKeys {
    async fn handle(
        &self,
        mut request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        if let Some((key, ambient)) = request.headers().get(&self.header).zip(Ambient::current()) {
            let key = String::from_utf8_lossy(key.as_bytes());
            ambient
                .attempt()
                .show_key(&key, format_args!("the `{}` header", self.header));
        }
        let step = match extensions.get().cloned() {
            _ if request.headers().contains_key(&self.header) => RequestStep::Unkeyed,
            Some(step) => step,
            None if [Method::POST, Method::PATCH].contains(request.method()) => {
                RequestStep::named((request.method().as_str(), request.url().path()))
            }
            None => RequestStep::Unkeyed,
        };
        let RequestStep::Named(step) = step else {
            return next.run(request, extensions).await;
        };

        if let Some(ambient) = Ambient::current() {
            ambient
                .attempt()
                .catch_up(ambient.message())
                .await
                .map_err(unsent)?;
        }
        let mut sending = Sending::start(&request, &step).map_err(unsent)?;
        let quote = if self.quoted { "\"" } else { "" };
        let value = HeaderValue::try_from(format!("{quote}{}{quote}", sending.key));
        request.headers_mut().insert(
            &self.header,
            value.map_err(reqwest_middleware::Error::middleware)?,
        );
        let response = next.run(request, extensions).await?;
        if !response.status().is_client_error() && !response.status().is_server_error() {
            sending.ends_as = Use::Spent;
        }
        Ok(response)
    }
}

/// `reqwest_middleware::Error` leaves the error that it holds out of its chain of sources, where
/// [`ErrorKind::of`] looks. So it gets one that has idem's as its source.
fn unsent(refusal: Error) -> reqwest_middleware::Error {
    #[derive(Debug, thiserror::Error)]
    #[error("idem did not send the request")]
    struct Unsent(#[source] Error);

    reqwest_middleware::Error::middleware(Unsent(refusal))
}

/// A request in flight. However it ends, even by being dropped, its step learns of it.
struct Sending {
    ambient: Ambient,
    key: OutboundKey,
    ends_as: Use,
}

impl Sending {
    fn start(request: &Request, step: &StepName) -> Result<Self> {
        let ambient = Ambient::current().ok_or_else(|| {
            let message = format!(
                "a {} request was made outside an #[idempotent] handler's body, perhaps in a spawned task, so it \
                 has no key and was not sent; await it in the body, or mark it `RequestStep::Unkeyed`",
                request.method()
            );
            Error::new(ErrorKind::Misuse, message)
        })?;
        let body = request
            .body()
            .map_or(Some(&[][..]), reqwest::Body::as_bytes);
        let content = Sha256::new_with_prefix(Sha256::digest(request.url().as_str()));
        let content = content
            .chain_update(body.unwrap_or_default())
            .finalize()
            .into();
        let key = take(&ambient, step, None, Use::Sending(content))?;
        // A streamed body cannot be compared with the next one.
        let ends_as = if body.is_some() {
            Use::Failed(content)
        } else {
            Use::Spent
        };
        Ok(Self {
            ambient,
            key,
            ends_as,
        })
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        self.ambient
            .attempt()
            .update(self.key.to_string(), self.ends_as);
    }
}
