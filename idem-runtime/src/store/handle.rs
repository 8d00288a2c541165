//! The handle that applications hold.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use sqlx::Pool;

use super::copies::Copies;
use super::learned::Learned;
use super::state::HandlerState;
use super::{Message, Observer, SetUp};
use crate::db::{Db, Isolation, Purpose, Transaction};
use crate::identity::{Call, Scope};
use crate::{Backend, Error, ErrorKind, Result};

/// idem's tables in the application's database, reached through the application's pool.
///
/// Pass `&store` as the first argument of a handler. A store is cheap to clone.
pub struct Store<DB: Backend> {
    pub(crate) db: Db<DB>,
    handlers: Arc<HashMap<&'static str, Arc<HandlerState>>>,
    pub(crate) copies: Arc<Copies>,
    pub(crate) learned: Arc<Learned>,
    pub(crate) scope: Arc<Scope>,
    pub(crate) set_up: SetUp,
    pub(crate) isolation: Option<Isolation>,
    pub(crate) guard_wait: Duration,
    pub(crate) reuses_connections: bool,
    pub(crate) observer: Option<Arc<dyn Observer>>,
}

impl<DB: Backend> Store<DB> {
    pub(super) fn new(db: Db<DB>, handlers: HashMap<&'static str, Arc<HandlerState>>) -> Self {
        Self {
            db,
            handlers: Arc::new(handlers),
            copies: Arc::default(),
            learned: Arc::default(),
            scope: Arc::default(),
            set_up: SetUp::default(),
            isolation: None,
            guard_wait: Duration::from_secs(5),
            reuses_connections: false,
            observer: None,
        }
    }

    /// A store whose claims, versions and outbound keys are its own: one for each tenant, or for
    /// each instance of a handler. Scopes nest. Calls in a scope with a blank name are refused.
    #[must_use]
    pub fn scoped(&self, name: impl AsRef<str>) -> Self {
        Self {
            scope: Arc::new(self.scope.within(name.as_ref())),
            ..self.clone()
        }
    }

    /// A store that runs `statement` in each transaction, after the guard and before the first
    /// body. `values` are bound to its parameters as text. Each use adds a statement.
    ///
    /// ```
    /// # fn example(store: idem_runtime::Store<impl idem_runtime::Backend>, tenant: u64) {
    /// let store = store
    ///     .with_set_up("SET LOCAL ROLE tenant", &[])
    ///     .with_set_up("SELECT set_config('app.tenant', $1, true)", &[&tenant]);
    /// # }
    /// ```
    ///
    /// Unlike a [scope](Self::scoped), it changes no claim. In a batch, only calls with the same
    /// statements and values share a transaction.
    #[must_use]
    pub fn with_set_up(&self, statement: &'static str, values: &[&(dyn Display + Sync)]) -> Self {
        Self {
            set_up: self.set_up.then(statement, values),
            ..self.clone()
        }
    }

    /// Sets the isolation level of handlers' transactions. The default is the connection's own.
    ///
    /// A call that the database cannot serialize fails as [`Busy`](ErrorKind::Busy), to be delivered again.
    #[must_use]
    pub fn with_isolation(self, isolation: Isolation) -> Self {
        Self {
            isolation: Some(isolation),
            ..self
        }
    }

    /// Sets how long a guard waits behind a copy of its message that is still running, before it
    /// returns a retryable error. The default is 5 seconds. MySQL rounds it up to whole seconds.
    #[must_use]
    pub fn with_guard_wait(self, guard_wait: Duration) -> Self {
        Self { guard_wait, ..self }
    }

    /// Lets back-to-back calls in one scope share a connection for up to 60 ms, which saves each
    /// about half of its round trips.
    ///
    /// The pool's `before_acquire` and `after_release` hooks then do not run for every call. Do not
    /// choose this if a hook sets something that depends on the caller, such as a tenant's role.
    #[must_use]
    pub fn with_connection_reuse(self) -> Self {
        Self {
            reuses_connections: true,
            ..self
        }
    }

    /// Takes a connection from the pool for every transaction, which is the default.
    #[must_use]
    pub fn without_connection_reuse(self) -> Self {
        Self {
            reuses_connections: false,
            ..self
        }
    }

    /// The pool that the store was opened on.
    #[must_use]
    pub fn pool(&self) -> &Pool<DB> {
        &self.db.pool
    }

    /// Equal for all stores over one pool.
    pub(crate) fn pool_id(&self) -> usize {
        std::ptr::from_ref(self.pool().options()).addr()
    }

    pub(crate) fn identify(&self, call: Call) -> Result<Arc<Message>> {
        let identity = call.identify(self.scope.checked()?)?;
        let name = identity.handler.name;
        let Some(state) = self.handlers.get(name).cloned() else {
            let message =
                format!("handler `{name}` was loaded after the store was opened; open it later");
            return Err(Error::new(ErrorKind::Registration, message));
        };
        Ok(Arc::new(Message {
            identity,
            state,
            set_up: self.set_up.clone(),
        }))
    }

    pub(crate) async fn transaction(
        &self,
        purpose: Purpose,
        wait: Duration,
    ) -> Result<Transaction<DB>> {
        let reuse = self.reuses_connections.then_some(&self.scope);
        self.db.transaction(purpose, reuse, wait).await
    }
}

impl<DB: Backend> Clone for Store<DB> {
    fn clone(&self) -> Self {
        Self {
            db: Arc::clone(&self.db),
            handlers: Arc::clone(&self.handlers),
            copies: Arc::clone(&self.copies),
            learned: Arc::clone(&self.learned),
            scope: Arc::clone(&self.scope),
            set_up: self.set_up.clone(),
            observer: self.observer.clone(),
            ..*self
        }
    }
}

impl<DB: Backend> fmt::Debug for Store<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store")
            .field("database", &DB::NAME)
            .field("schema", &self.db.schema().name)
            .field("scope", &self.scope.names())
            .finish_non_exhaustive()
    }
}
