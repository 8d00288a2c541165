//! Opening a store.

use std::sync::Arc;

use sqlx::Pool;

use super::state::HandlerState;
use super::{Store, registry, schema};
use crate::db::Database;
use crate::identity::{linked_handlers, program_replays};
use crate::tables::schema::Contents;
use crate::tables::{callers, locks};
use crate::{Backend, Error, ErrorKind, Layout, Result};

/// How to open a [`Store`], where [`Store::open`] will not do.
///
/// ```
/// # use idem_runtime::{Backend, Error, StoreOptions};
/// # async fn example(pool: sqlx::Pool<impl Backend>) -> Result<(), Error> {
/// let store = StoreOptions::new().schema("idem").open(pool).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct StoreOptions {
    schema: Option<String>,
    layout: Option<Layout>,
    existing: bool,
}

impl StoreOptions {
    /// The options of [`Store::open`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps idem's tables in this PostgreSQL schema or MySQL database, which is created if need be.
    /// The name is taken exactly as it is. The default is where the pool's connections find them.
    pub fn schema(self, name: impl Into<String>) -> Self {
        Self {
            schema: Some(name.into()),
            ..self
        }
    }

    /// Gives new tables this layout, and refuses tables that have the other.
    pub fn layout(self, layout: Layout) -> Self {
        Self {
            layout: Some(layout),
            ..self
        }
    }

    /// Never creates or upgrades a table.
    pub fn existing(self) -> Self {
        Self {
            existing: true,
            ..self
        }
    }

    /// Opens the store.
    ///
    /// # Errors
    ///
    /// As for [`Store::open`], and if the tables are not as these options require.
    pub async fn open<DB: Backend>(self, pool: Pool<DB>) -> Result<Store<DB>> {
        let name = schema::locate(&pool, self.schema.as_deref()).await?;
        let db = Database::new(pool, name, locks::empty_write::<DB>).await?;
        if !self.existing {
            schema::migrate(&db, self.layout.unwrap_or_default(), self.schema.is_some()).await?;
        }
        self.check(&schema::contents(&db).await?)?;

        let program = linked_handlers();
        registry::register(&db, &program).await?;
        let callers = callers::load(&db).await?;
        let states = program.into_iter().map(|handler| {
            let calls_out = handler.calls_out || callers.contains(&handler.id());
            (handler.name, Arc::new(HandlerState::new(calls_out)))
        });
        let store = Store::new(db, states.collect());
        if program_replays() {
            store.require("replies").await?;
        }
        Ok(store)
    }

    fn check(&self, found: &Contents) -> Result<()> {
        let refusal = if !schema::suffice(found) {
            "idem's tables are missing from this database or out of date; check the URL, or run `idem migrate`".to_owned()
        } else if self.layout.is_some_and(|wanted| wanted != found.layout) {
            let layout = format!("{:?}", found.layout).to_lowercase();
            format!(
                "idem's tables in this database are {layout}, and a layout is chosen only when they are created; \
                 open them without naming a layout"
            )
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Schema, refusal))
    }
}

impl<DB: Backend> Store<DB> {
    /// Creates or upgrades idem's tables and registers the program's handlers.
    ///
    /// Any number of processes may do so at once. If the tables are current, no DDL runs.
    ///
    /// # Errors
    ///
    /// Besides database errors, it refuses tables newer than this version knows, two handlers with
    /// one name, and a deploy that changes what identifies a handler's messages, as `docs/deploys.md`
    /// lists. Each error gives the fix.
    pub async fn open(pool: Pool<DB>) -> Result<Self> {
        StoreOptions::new().open(pool).await
    }

    /// Like [`open`](Self::open), which takes the layout that it finds, but insists on `layout`.
    ///
    /// # Errors
    ///
    /// As for `open`, and if the database cannot have that layout or already has the other.
    pub async fn open_with_layout(pool: Pool<DB>, layout: Layout) -> Result<Self> {
        StoreOptions::new().layout(layout).open(pool).await
    }

    /// Like [`open`](Self::open), but never creates or upgrades a table.
    ///
    /// # Errors
    ///
    /// As for `open`, and if the tables are missing or out of date.
    pub async fn open_existing(pool: Pool<DB>) -> Result<Self> {
        StoreOptions::new().existing().open(pool).await
    }

    /// The SQL that creates idem's tables, for teams that run their own migrations.
    #[must_use]
    pub fn schema_sql() -> String {
        Self::schema_sql_with_layout(Layout::Flat).unwrap_or_default()
    }

    /// Like [`schema_sql`](Self::schema_sql), for either layout.
    ///
    /// # Errors
    ///
    /// If the database cannot have that layout.
    pub fn schema_sql_with_layout(layout: Layout) -> Result<String> {
        Ok(Contents::default()
            .missing_scripts::<DB>(layout)?
            .join("\n"))
    }

    /// The layout of the stored tables.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn layout(&self) -> Result<Layout> {
        Ok(schema::contents(&self.db).await?.layout)
    }

    pub(crate) async fn has(&self, addition: &str) -> Result<bool> {
        let contents = schema::contents(&self.db).await?;
        let mut missing = contents.missing_additions();
        Ok(missing.all(|missing| missing.name != addition))
    }

    /// Refuses a feature whose tables are missing, as they can be where `open` could not create them.
    pub(crate) async fn require(&self, addition: &str) -> Result<()> {
        if self.has(addition).await? {
            return Ok(());
        }
        let message = format!(
            "idem's tables for `{addition}` are missing from this database; run `idem migrate`"
        );
        Err(Error::new(ErrorKind::Schema, message))
    }
}
