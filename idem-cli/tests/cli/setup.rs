//! Connecting, creating tables, and the commands that need no database.

use idem_runtime::{Layout, Store};
use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::TestBackend;
use reqwest::Url;
use tempfile::TempDir;

use crate::harness::{FAILED, USAGE, idem, run};

const READ_ONLY: [&str; 6] = [
    "status",
    "lookup h k",
    "prune --dry-run",
    "attempts",
    "dead list",
    "import h - --dry-run",
];

database_tests!(only_migrate_creates_tables, the_printed_schema_is_complete);
database_tests!(postgres: migrate_chooses_the_layout_once);
database_tests!(servers: a_refused_login_does_not_show_the_password);

async fn only_migrate_creates_tables<DB: TestBackend>(db: &TestDb<DB>) {
    if db.layout() == Layout::Flat {
        for command in READ_ONLY {
            idem(db, command).await.exits(FAILED).says("idem migrate");
        }
        assert!(db.try_run("SELECT 1 FROM idem_schema").await.is_err());
    }

    for _ in 0..2 {
        idem(db, "migrate").await.exits(0).says("up to date");
    }
    idem(db, "status")
        .await
        .exits(0)
        .says("No handler is known yet");
}

async fn the_printed_schema_is_complete<DB: TestBackend>(db: &TestDb<DB>) {
    let fresh = TestDb::<DB>::create().await;
    let command = if db.layout() == Layout::Flat {
        "schema"
    } else {
        "schema --partitioned"
    };
    fresh.run(&idem(db, command).await.exits(0).said).await;
    let store = Store::open_existing(fresh.pool(1).await).await.unwrap();
    assert_eq!(store.layout().await.unwrap(), db.layout());
    crate::handlers::credit(&store, "a").await.unwrap();
    idem(&fresh, "lookup billing.credit a").await.exits(0);
    fresh.remove().await;
}

async fn migrate_chooses_the_layout_once<DB: TestBackend>(db: &TestDb<DB>) {
    idem(db, "migrate --partitioned")
        .await
        .exits(0)
        .says("partitioned");
    assert_eq!(
        idem(db, "migrate --json").await.json()["layout"],
        "partitioned"
    );
}

async fn a_refused_login_does_not_show_the_password<DB: TestBackend>(db: &TestDb<DB>) {
    let mut url = Url::parse(db.url()).unwrap();
    url.set_username("no_such_user").unwrap();
    url.set_password(Some("hunter2")).unwrap();
    let ran = run(Some(url.as_str()), "status", b"").await;
    ran.exits(FAILED).says("could not connect").omits("hunter2");
}

#[tokio::test]
async fn only_migrate_creates_a_sqlite_file() {
    let directory = TempDir::new().unwrap();
    let url = format!("sqlite://{}/new.db", directory.path().display());
    for command in READ_ONLY {
        let ran = run(Some(&format!("{url}?mode=rwc")), command, b"").await;
        ran.exits(FAILED).says("there is no SQLite database at");
    }
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);

    run(None, &format!("migrate --database-url {url}"), b"")
        .await
        .exits(0);
    run(Some(&format!("{url}?mode=ro")), "status", b"")
        .await
        .exits(0);
}

#[tokio::test]
async fn a_misplaced_or_malformed_url_is_not_echoed() {
    // None of these gets as far as connecting.
    let url = "postgres://app:hunter2@127.0.0.1:port/shop";
    run(Some(url), "--help", b"")
        .await
        .exits(0)
        .says("DATABASE_URL")
        .omits("hunter2");
    run(Some(url), "status", b"")
        .await
        .exits(FAILED)
        .says("not valid")
        .omits("hunter2");
    for wrong in [
        "host=db password=hunter2",
        "app:hunter2@db/shop",
        "redis://:hunter2@db",
    ] {
        run(Some(wrong), "status", b"")
            .await
            .exits(FAILED)
            .says("must begin with")
            .omits("hunter2");
    }
    for line in [
        "URL status",
        "status URL",
        "schema URL",
        "status --json=URL",
        "dead show URL",
    ] {
        run(None, &line.replace("URL", url), b"")
            .await
            .exits(USAGE)
            .omits("hunter2");
    }
    let db = TestDb::<sqlx::Sqlite>::create().await;
    db.store().await;
    idem(&db, &format!("lookup {url} a"))
        .await
        .exits(FAILED)
        .omits("hunter2");
}

#[tokio::test]
async fn some_commands_need_no_database() {
    let offline = async |line| run(None, line, b"").await;
    offline("status").await.exits(FAILED).says("DATABASE_URL");
    offline("schema")
        .await
        .exits(FAILED)
        .says("idem schema postgres");
    offline("schema mysql")
        .await
        .exits(0)
        .says("ENGINE = InnoDB");
    offline("schema sqlite --partitioned")
        .await
        .exits(FAILED)
        .says("PostgreSQL");
    offline("completions bash")
        .await
        .exits(0)
        .says("--database-url");
    offline("size --rate 0 --retention 7d")
        .await
        .exits(FAILED)
        .says("above zero");
    offline("size --rate 1e30 --retention 7d")
        .await
        .exits(FAILED)
        .says("a second");
    offline("size --rate 1000 --retention 7d")
        .await
        .exits(0)
        .says("604,800,000 claims");

    let size = offline("size --rate 0.5 --retention 1h --json")
        .await
        .json();
    let postgres = &size["databases"][0];
    assert_eq!(
        postgres["bytes"],
        1800 * postgres["bytes_per_claim"].as_u64().unwrap()
    );
}
