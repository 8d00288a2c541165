//! `Store::open` beside other processes, other migrations and other versions of idem.

use idem_runtime::{ErrorKind, Layout, Store};
use idem_support::database::{Server, TestDb, behind_pgbouncer, pool_options};
use idem_support::database_tests;
use idem_support::sql::{Dialect, TestBackend};
use reqwest::Url;
use sqlx::migrate::{Migrate, Migration, MigrationType, Migrator};
use sqlx::{Pool, SqlSafeStr};

use crate::child::{Child, Job, Stop};
use crate::harness::{APPLIED, DUPLICATE, Handler, assert_fails};

database_tests!(
    sixteen_processes_open_at_once,
    the_applications_own_migrations_are_left_alone,
    a_newer_schema_is_refused,
);
database_tests!(servers: a_role_without_ddl_rights_works_on_a_migrated_schema);

async fn sixteen_processes_open_at_once<DB: TestBackend>(db: &TestDb<DB>) {
    let job = Job::deliver(Handler::Dedup, "a", Stop::BeforeOpen);
    let mut children: Vec<_> = (0..16).map(|_| Child::spawn(db, &job)).collect();
    for child in &mut children {
        child.stopped().await;
    }
    children.iter_mut().for_each(Child::resume);

    let mut reports = Vec::new();
    for child in &mut children {
        reports.push(child.report().await);
    }
    reports.sort();
    assert_eq!(reports[0], "Applied(())");
    assert_eq!(reports[1..], ["Duplicate"; 15]);
    assert_eq!(db.effects().await, ["a"]);
}

async fn the_applications_own_migrations_are_left_alone<DB>(db: &TestDb<DB>)
where
    DB: TestBackend<Connection: Migrate>,
{
    let pool = db.pool(2).await;
    // sqlx's migrator needs a session of its own.
    let mut direct = Url::parse(db.url()).unwrap();
    if behind_pgbouncer::<DB>() {
        let server = Url::parse(&std::env::var("IDEM_POSTGRES_DIRECT_URL").unwrap()).unwrap();
        direct.set_port(server.port()).unwrap();
    }
    let direct = pool_options::<DB>(1)
        .connect(direct.as_str())
        .await
        .unwrap();
    let migrate = async |statements: &[&'static str]| {
        let migrations = (1..).zip(statements).map(|(version, sql)| {
            Migration::new(
                version,
                "own".into(),
                MigrationType::Simple,
                sql.into_sql_str(),
                false,
            )
        });
        Migrator::with_migrations(migrations.collect())
            .run(&direct)
            .await
            .unwrap();
    };
    let statements = ["CREATE TABLE one (n INT)", "CREATE TABLE two (n INT)"];
    let history = "SELECT version, installed_on FROM _sqlx_migrations";

    migrate(&statements[..1]).await;
    let before = db.run(history).await;
    db.store_on(pool.clone()).await;
    assert_eq!(db.run(history).await, before);

    migrate(&statements).await;
    let store = db.store_on(pool.clone()).await;
    assert_eq!(Handler::Dedup.deliver(&store, "a").await.unwrap(), APPLIED);
    assert_eq!(db.run(history).await.len(), 2);
}

async fn a_newer_schema_is_refused<DB: TestBackend>(db: &TestDb<DB>) {
    db.store().await;
    db.run("UPDATE idem_schema SET version = 999").await;

    let opened = Store::open(db.pool(1).await).await.map(drop);
    let refusal = assert_fails(opened.map_err(Into::into), ErrorKind::Schema);
    assert!(refusal.contains("999"), "{refusal}");
    assert_eq!(db.column("SELECT version FROM idem_schema").await, ["999"]);
}

/// A user, named like the test's database, who may read and write rows there and nothing else.
async fn pool_without_ddl_rights<DB: TestBackend>(db: &TestDb<DB>) -> Pool<DB> {
    const ROWS: &str = "SELECT, INSERT, UPDATE, DELETE";
    let name = db.name();
    db.run(&match DB::DIALECT {
        Dialect::Postgres => format!(
            "CREATE USER {name} PASSWORD '{name}';
             GRANT USAGE ON SCHEMA public TO {name};
             GRANT {ROWS} ON ALL TABLES IN SCHEMA public TO {name};
             ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT {ROWS} ON TABLES TO {name}"
        ),
        _ => format!("CREATE USER {name}; GRANT {ROWS} ON {name}.* TO {name}"),
    })
    .await;
    let mut url = Url::parse(db.url()).unwrap();
    url.set_username(name).unwrap();
    url.set_password((DB::DIALECT == Dialect::Postgres).then_some(name))
        .unwrap();
    pool_options(2).connect(url.as_str()).await.unwrap()
}

async fn a_role_without_ddl_rights_works_on_a_migrated_schema<DB: TestBackend>(db: &TestDb<DB>) {
    let pool = pool_without_ddl_rights(db).await;
    // A partitioned test database has idem's tables from the start.
    if db.layout() == Layout::Flat {
        let opened = Store::open(pool.clone()).await.map(drop);
        let refusal = assert_fails(opened.map_err(Into::into), ErrorKind::Schema);
        assert!(refusal.contains("schema_sql"), "{refusal}");
        db.run(&Store::<DB>::schema_sql()).await;
    }
    let store = db.store_on(pool.clone()).await;
    for handler in Handler::GUARDED {
        assert_eq!(handler.deliver(&store, "a").await.unwrap(), APPLIED);
        assert_eq!(handler.deliver(&store, "a").await.unwrap(), DUPLICATE);
    }

    pool.close().await;
    if DB::DIALECT == Dialect::Postgres {
        db.run(&format!("DROP OWNED BY {}", db.name())).await;
    }
    Server::<DB>::run(&format!("DROP USER {}", db.name()))
        .await
        .unwrap();
}

database_tests!(opening_can_be_spawned);

async fn opening_can_be_spawned<DB: TestBackend>(db: &TestDb<DB>) {
    let pool = db.pool(1).await;
    let opens = [
        tokio::spawn(Store::open(pool.clone())).await,
        tokio::spawn(Store::open_with_layout(pool.clone(), db.layout())).await,
        tokio::spawn(Store::open_existing(pool)).await,
    ];
    for opened in opens {
        Handler::Dedup
            .deliver(&opened.unwrap().unwrap(), "a")
            .await
            .unwrap();
    }
    assert_eq!(db.effects().await, ["a"]);
}
