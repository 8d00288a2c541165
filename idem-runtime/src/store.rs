//! The handle that applications hold.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use sqlx::Pool;

use crate::handler::{self, Handler};
use crate::key::{self, Scope};
use crate::lease::{Lease, Leases};
use crate::registry::{self, Registered, Registry};
use crate::{Backend, Error, ErrorKind, Layout, schema};

/// idem's tables in the application's database, reached through the application's pool.
///
/// Pass `&store` as the first argument of a handler. A store is cheap to clone.
pub struct Store<DB: Backend> {
    pub(crate) leases: Arc<Leases<DB>>,
    registry: Arc<Registry>,
    scope: Arc<Scope>,
    pub(crate) guard_wait: Duration,
    reuses_connections: bool,
    #[cfg(feature = "testing")]
    pub(crate) probe: Option<Arc<crate::testing::Probe>>,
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
    pub async fn open(pool: Pool<DB>) -> Result<Self, Error> {
        schema::migrate(&pool, Layout::default()).await?;
        Self::over_current_schema(pool).await
    }

    /// Like [`open`](Self::open), which takes the layout that it finds, but insists on `layout`.
    ///
    /// # Errors
    ///
    /// As for `open`, and if the database cannot have that layout or already has the other.
    pub async fn open_with_layout(pool: Pool<DB>, layout: Layout) -> Result<Self, Error> {
        schema::migrate(&pool, layout).await?;
        schema::require_layout(&pool, layout).await?;
        Self::over_current_schema(pool).await
    }

    /// Like [`open`](Self::open), but never creates or upgrades a table.
    ///
    /// # Errors
    ///
    /// As for `open`, and if the tables are missing or out of date.
    pub async fn open_existing(pool: Pool<DB>) -> Result<Self, Error> {
        schema::require_current(&pool).await?;
        Self::over_current_schema(pool).await
    }

    async fn over_current_schema(pool: Pool<DB>) -> Result<Self, Error> {
        let leases = Leases::new(pool).await?;
        let registry = Arc::new(registry::register(&leases, &handler::linked()).await?);
        Ok(Self {
            leases,
            registry,
            scope: Arc::default(),
            guard_wait: Duration::from_secs(5),
            reuses_connections: true,
            #[cfg(feature = "testing")]
            probe: None,
        })
    }

    /// The SQL that creates idem's tables, for teams that run their own migrations.
    #[must_use]
    pub fn schema_sql() -> String {
        DB::MIGRATIONS.join("\n")
    }

    /// Like [`schema_sql`](Self::schema_sql), for either layout.
    ///
    /// # Errors
    ///
    /// If the database cannot have that layout.
    pub fn schema_sql_with_layout(layout: Layout) -> Result<String, Error> {
        Ok(layout.scripts::<DB>()?.join("\n"))
    }

    /// The layout of the stored tables.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn layout(&self) -> Result<Layout, Error> {
        Layout::of(self.pool()).await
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
        self.leases.pool()
    }

    /// Equal for all stores over one pool.
    pub(crate) fn pool_id(&self) -> usize {
        std::ptr::from_ref(self.pool().options()).addr()
    }

    pub(crate) fn scope(&self) -> Result<&Arc<Scope>, Error> {
        if self.scope.names().iter().all(|name| key::is_usable(name)) {
            return Ok(&self.scope);
        }
        let message = "the store's scope is blank or the nil UUID, so tenants would share claims; pass \
                       `Store::scoped` a name";
        Err(Error::new(ErrorKind::InvalidKey, message))
    }

    pub(crate) fn registered(&self, handler: &Handler) -> Result<Arc<Registered>, Error> {
        self.registry.get(handler.name).cloned().ok_or_else(|| {
            let message = format!(
                "handler `{}` was loaded after the store was opened; open it later",
                handler.name
            );
            Error::new(ErrorKind::Registration, message)
        })
    }

    pub(crate) async fn lease(&self, wait: Duration) -> Result<Lease<DB>, Error> {
        self.leases
            .lease(self.reuses_connections.then_some(&self.scope), wait)
            .await
    }
}

impl<DB: Backend> Clone for Store<DB> {
    fn clone(&self) -> Self {
        Self {
            leases: Arc::clone(&self.leases),
            registry: Arc::clone(&self.registry),
            scope: Arc::clone(&self.scope),
            #[cfg(feature = "testing")]
            probe: self.probe.clone(),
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
