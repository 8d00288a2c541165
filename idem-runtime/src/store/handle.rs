//! The handle that applications hold.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use sqlx::Pool;

use super::state::HandlerState;
use super::{Message, Observer, registry, schema};
use crate::db::{Database, Db, Transaction};
use crate::identity::{Call, Scope, linked_handlers};
use crate::tables;
use crate::{Backend, Error, ErrorKind, Layout, Result};

/// idem's tables in the application's database, reached through the application's pool.
///
/// Pass `&store` as the first argument of a handler. A store is cheap to clone.
pub struct Store<DB: Backend> {
    pub(crate) db: Db<DB>,
    handlers: Arc<HashMap<&'static str, Arc<HandlerState>>>,
    pub(crate) scope: Arc<Scope>,
    pub(crate) guard_wait: Duration,
    reuses_connections: bool,
    pub(crate) observer: Option<Arc<dyn Observer>>,
}

impl<DB: Backend> Store<DB> {
    /// Creates or upgrades idem's tables and registers the program's handlers.
    ///
    /// Any number of processes may do so at once. If the tables are current, no DDL runs.
    ///
    /// # Errors
    ///
    /// Besides database errors, it refuses tables newer than this version knows, two handlers with
    /// one name, a changed strategy or stream, and a handler that seems to have been renamed or
    /// moved. Each error gives the fix.
    pub async fn open(pool: Pool<DB>) -> Result<Self> {
        schema::migrate(&pool, Layout::default()).await?;
        Self::over_current_schema(pool).await
    }

    /// Like [`open`](Self::open), which takes the layout that it finds, but insists on `layout`.
    ///
    /// # Errors
    ///
    /// As for `open`, and if the database cannot have that layout or already has the other.
    pub async fn open_with_layout(pool: Pool<DB>, layout: Layout) -> Result<Self> {
        schema::migrate(&pool, layout).await?;
        let found = tables::schema::layout::<DB>(&mut *pool.acquire().await?).await?;
        let found = match found {
            found if found == layout => return Self::over_current_schema(pool).await,
            Layout::Flat => "flat",
            Layout::Partitioned => "partitioned",
        };
        let message = format!(
            "idem's tables in this database are {found}, and a layout is chosen only when they are created; \
             open them without naming a layout"
        );
        Err(Error::new(ErrorKind::Schema, message))
    }

    /// Like [`open`](Self::open), but never creates or upgrades a table.
    ///
    /// # Errors
    ///
    /// As for `open`, and if the tables are missing or out of date.
    pub async fn open_existing(pool: Pool<DB>) -> Result<Self> {
        schema::require_current(&pool).await?;
        Self::over_current_schema(pool).await
    }

    async fn over_current_schema(pool: Pool<DB>) -> Result<Self> {
        let (db, program) = (Database::new(pool).await?, linked_handlers());
        let stored = registry::register(&db, &program).await?;
        let states = program.into_iter().map(|handler| {
            let calls_out = registry::find(&stored, handler).is_some_and(|known| known.calls_out);
            (handler.name, Arc::new(HandlerState::new(calls_out)))
        });
        Ok(Self {
            db,
            handlers: Arc::new(states.collect()),
            scope: Arc::default(),
            guard_wait: Duration::from_secs(5),
            reuses_connections: true,
            observer: None,
        })
    }

    /// The SQL that creates idem's tables, for teams that run their own migrations.
    #[must_use]
    pub fn schema_sql() -> String {
        tables::schema::migrations::<DB>().join("\n")
    }

    /// Like [`schema_sql`](Self::schema_sql), for either layout.
    ///
    /// # Errors
    ///
    /// If the database cannot have that layout.
    pub fn schema_sql_with_layout(layout: Layout) -> Result<String> {
        Ok(tables::schema::creation::<DB>(layout)?.join("\n"))
    }

    /// The layout of the stored tables.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn layout(&self) -> Result<Layout> {
        tables::schema::layout::<DB>(&mut *self.pool().acquire().await?).await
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

    /// Sets how long a guard waits behind a copy of its message that is still running, before it
    /// returns a retryable error. The default is 5 seconds. MySQL rounds it up to whole seconds.
    #[must_use]
    pub fn with_guard_wait(self, guard_wait: Duration) -> Self {
        Self { guard_wait, ..self }
    }

    /// Takes a connection from the pool for every transaction, at two more round trips each.
    ///
    /// By default, back-to-back calls in one scope share a connection for up to 60 ms. Choose this
    /// if the pool's `before_acquire` or `after_release` hook has to run for each call, for example
    /// to set a tenant's role without a [scope](Self::scoped) for that tenant.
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
        Ok(Arc::new(Message { identity, state }))
    }

    pub(crate) async fn transaction(&self, wait: Duration) -> Result<Transaction<DB>> {
        let reuse = self.reuses_connections.then_some(&self.scope);
        self.db.transaction(reuse, wait).await
    }
}

impl<DB: Backend> Clone for Store<DB> {
    fn clone(&self) -> Self {
        Self {
            db: Arc::clone(&self.db),
            handlers: Arc::clone(&self.handlers),
            scope: Arc::clone(&self.scope),
            observer: self.observer.clone(),
            ..*self
        }
    }
}

impl<DB: Backend> fmt::Debug for Store<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store")
            .field("database", &DB::NAME)
            .field("scope", &self.scope.names())
            .finish_non_exhaustive()
    }
}
