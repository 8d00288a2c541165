//! Runs code that is generic over the database on each of them.

/// Makes tests of functions like `async fn name<DB: TestBackend>(db: &TestDb<DB>)`.
///
/// `database_tests!(a, b)` gives `a::sqlite`, `a::postgres`, `a::postgres_partitioned`, `a::mysql`
/// and the same for `b`.
/// `database_tests!(servers: a)` leaves SQLite out, and `sqlite:`, `postgres:` or `mysql:` picks one
/// database. The variants that need a server are `#[ignore]`d, for `scripts/test-servers` to run.
#[macro_export]
macro_rules! database_tests {
    (@variants all $test:ident) => {
        $crate::database_tests!(@variants sqlite $test);
        $crate::database_tests!(@variants servers $test);
    };
    (@variants servers $test:ident) => {
        $crate::database_tests!(@variants postgres $test);
        $crate::database_tests!(@variants mysql $test);
    };
    (@variants sqlite $test:ident) => {
        $crate::database_tests!(@test $test sqlite
            $crate::database::TestDb::<::sqlx::Sqlite>::create());
    };
    (@variants postgres $test:ident) => {
        $crate::database_tests!(@test $test #[ignore = "needs PostgreSQL"] postgres
            $crate::database::TestDb::<::sqlx::Postgres>::create());
        $crate::database_tests!(@test $test #[ignore = "needs PostgreSQL"] postgres_partitioned
            $crate::database::TestDb::<::sqlx::Postgres>::create().await.partitioned());
    };
    (@variants mysql $test:ident) => {
        $crate::database_tests!(@test $test #[ignore = "needs MySQL or MariaDB"] mysql
            $crate::database::TestDb::<::sqlx::MySql>::create());
    };
    (@test $test:ident $(#[$attribute:meta])* $variant:ident $create:expr) => {
        #[::tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $(#[$attribute])*
        async fn $variant() {
            let db = $create.await;
            Box::pin(super::$test(&db)).await;
            db.remove().await;
        }
    };
    ($databases:ident: $($test:ident),+ $(,)?) => {$(
        mod $test {
            $crate::database_tests!(@variants $databases $test);
        }
    )+};
    ($($test:ident),+ $(,)?) => {
        $crate::database_tests!(all: $($test),+);
    };
}

/// Awaits `function::<DB>(arguments)` for the database that `url` names.
#[macro_export]
macro_rules! on_database_at {
    ($url:expr, $function:ident($($argument:expr),* $(,)?)) => {
        match $url.split(':').next() {
            Some("sqlite") => Box::pin($function::<::sqlx::Sqlite>($($argument),*)).await,
            Some("postgres" | "postgresql") => Box::pin($function::<::sqlx::Postgres>($($argument),*)).await,
            Some("mysql" | "mariadb") => Box::pin($function::<::sqlx::MySql>($($argument),*)).await,
            scheme => panic!("no database has the URL scheme {scheme:?}"),
        }
    };
}
