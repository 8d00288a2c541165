use super::{assert_passes, assert_refused, errors, expand, handler};

const NATURAL: &str = r#"key = "id", strategy = "natural""#;
const VERSIONED: &str = r#"key = "id", strategy = "versioned""#;

fn running(sql: &str) -> String {
    handler(&format!("sqlx::query({sql:?}).execute(&mut *tx).await?;"))
}

const BY_BOUND_VALUE: &[&str] = &[
    "UPDATE t SET n = n + $1",
    "update t set N = ? + n where id = ?",
    "UPDATE t SET n = n - ?1 WHERE id = ?2 AND n >= ?1",
    "UPDATE t AS a SET n = a.n * $1",
    r#"UPDATE public."T" SET "n" = public."T"."n" + $1"#,
    "UPDATE `t` SET `t`.`n` = `t`.`n` + ?",
    "UPDATE a JOIN b ON a.id = b.id SET b.n = b.n + ?",
    "UPDATE t SET n = COALESCE(n, 0) + $1",
    "UPDATE t SET n = GREATEST(n - $1, 0)",
    "UPDATE t SET n = CASE WHEN n > $1 THEN n - $1 ELSE n END",
    "UPDATE t SET n = (n::numeric + $1)::int",
    "UPDATE t SET log = log || $1",
    "UPDATE t SET log = CONCAT(log, ?)",
    "UPDATE t SET tags = array_append(tags, $1)",
    "UPDATE t SET due = DATE_ADD(due, INTERVAL ? DAY)",
    "UPDATE t SET (a, n) = ($1, n + $2)",
    "UPDATE t SET n = (SELECT n + $2 FROM t WHERE id = $1) WHERE id = $1",
    "UPDATE t SET n = t.n + d.n FROM unnest($1, $2) AS d (id, n) WHERE d.id = t.id",
    "WITH moved AS (UPDATE t SET n = n + $1 RETURNING id) SELECT * FROM moved",
    "WITH ids AS (SELECT 1) UPDATE t SET n = n + $1",
    "WITH old AS (SELECT n FROM t WHERE id = $1) UPDATE t SET n = old.n + $2 FROM old WHERE id = $1",
    "WITH old AS (SELECT n FROM t WHERE id = $1) UPDATE t SET n = (SELECT n FROM old) + $2 WHERE id = $1",
    "DELETE FROM u WHERE id = 1; /* then */ UPDATE t SET n = n + $1;",
    "INSERT INTO t (id, n) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET n = t.n + excluded.n",
    "INSERT INTO t AS a (id, n) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET n = a.n + $2",
    "INSERT INTO t (id, n) VALUES (?, ?) ON DUPLICATE KEY UPDATE n = n + VALUES(n)",
    "INSERT INTO t (id, n) VALUES (?, ?) AS new ON DUPLICATE KEY UPDATE n = t.n + new.n",
    "MERGE INTO t USING s ON t.id = s.id WHEN MATCHED THEN UPDATE SET n = t.n + $1",
    "UPDATE t SET n = n + $1, state = 'open' WHERE state = 'open'",
    "UPDATE t SET n = n + $1, state = 'done' WHERE state = 'open' OR id = $2",
    "UPDATE t SET n = n + ?, updated = ? WHERE n > ?",
];

const BY_CONSTANT: &[&str] = &[
    "UPDATE t SET amount = amount - 10",
    "UPDATE t SET a = $1, edits = COALESCE(edits, 0) + 1 WHERE id = $2",
    "UPDATE t SET active = NOT active",
    "UPDATE t SET n = -n",
    "UPDATE t SET due = due + INTERVAL '1 day'",
    "UPDATE t SET due = datetime(due, '+1 day')",
    "UPDATE t SET n = (SELECT MAX(n) FROM t) + 1",
    "INSERT INTO t (id, n) VALUES ($1, 1) ON CONFLICT (id) DO UPDATE SET n = t.n + excluded.n",
];

const PLAIN_INSERTS: &[&str] = &[
    "INSERT INTO t (id) VALUES ($1)",
    "INSERT INTO t VALUES (?, 'ON CONFLICT DO NOTHING') -- ON CONFLICT",
    "INSERT INTO t SET id = ?",
    "INSERT OR ABORT INTO t VALUES (?)",
    "INSERT INTO t DEFAULT VALUES",
    "INSERT INTO t SELECT id FROM u WHERE EXISTS (SELECT 1 FROM v) AND gone IS NULL",
    "WITH new AS (INSERT INTO t VALUES ($1) RETURNING id) SELECT id FROM new",
    "WITH RECURSIVE r AS (SELECT 1 UNION SELECT 1 FROM r) INSERT INTO t SELECT * FROM r",
    "DELETE FROM u; INSERT INTO t VALUES (1)",
];

const REPEATABLE: &[&str] = &[
    "UPDATE t SET status = 'shipped' WHERE id = $1",
    "UPDATE t SET note = 'n = n + 1'",
    "UPDATE t SET seen = GREATEST(seen, $1)",
    "UPDATE t SET seen = MAX(seen, ? + 1)",
    "UPDATE t SET name = COALESCE($1, name)",
    "UPDATE t SET total = price * quantity + $1",
    "UPDATE t SET flags = flags | $1, mask = mask & ~$2, done = done OR $3",
    "UPDATE t SET n = CASE WHEN n + 1 > $1 THEN $1 ELSE n END",
    "UPDATE t SET n = IF(n + 1 > ?, ?, n)",
    "UPDATE t SET depth = parent.depth + 1 FROM t AS parent WHERE parent.id = t.parent_id",
    "UPDATE t SET depth = (SELECT depth + 1 FROM t WHERE id = $2) WHERE id = $1",
    "UPDATE t SET total = (SELECT SUM(total) + $1 FROM lines)",
    "UPDATE t SET data = data || jsonb_build_object('state', $1)",
    "UPDATE t SET day = date(day, 'start of month')",
    "INSERT INTO t VALUES ($1) ON CONFLICT DO NOTHING",
    "INSERT INTO t (id, n) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET n = excluded.n + 1",
    "INSERT INTO t (id, n) VALUES (?, ?) ON DUPLICATE KEY UPDATE n = VALUES(n) + 1, id = id",
    "INSERT IGNORE INTO t VALUES (?)",
    "INSERT OR IGNORE INTO t VALUES (?)",
    "INSERT OR REPLACE INTO t VALUES (?)",
    "REPLACE INTO t VALUES (?)",
    "INSERT INTO t SELECT $1 WHERE NOT EXISTS (SELECT 1 FROM t WHERE id = $1)",
    "INSERT INTO t SELECT id FROM u WHERE id NOT IN (SELECT id FROM t)",
    "INSERT INTO t SELECT u.id FROM u LEFT JOIN t ON t.id = u.id WHERE t.id IS NULL",
    "INSERT INTO t SELECT id FROM u EXCEPT SELECT id FROM t",
    "WITH gone AS (DELETE FROM t WHERE id = $1 RETURNING *) INSERT INTO archive SELECT * FROM gone",
    "DELETE FROM t WHERE order_id = $1; INSERT INTO t VALUES ($1)",
    "MERGE INTO t USING s ON t.id = s.id WHEN NOT MATCHED THEN INSERT (id) VALUES (s.id)",
    "DELETE FROM t WHERE id = $1",
    "SELECT n + 1 FROM t FOR UPDATE",
    "",
];

const GUARDED: &[&str] = &[
    "UPDATE t SET n = n + $1, state = 'paid' WHERE id = $2 AND state = 'open'",
    "UPDATE t SET n = n + $1, version = version + 1 WHERE version = $2",
    "UPDATE t SET n = n + $1, last_event = $2 WHERE (last_event IS NULL OR last_event < $2)",
    "UPDATE t SET n = n + $1, paid = TRUE WHERE NOT paid",
];

#[test]
fn natural_refuses_what_a_copy_would_repeat() {
    for sql in BY_BOUND_VALUE.iter().chain(BY_CONSTANT) {
        assert_refused(NATURAL, &running(sql), "builds on the old value");
    }
    for sql in PLAIN_INSERTS {
        assert_refused(NATURAL, &running(sql), "no conflict clause");
    }
    for sql in REPEATABLE.iter().chain(GUARDED) {
        assert_passes(NATURAL, &running(sql));
    }
}

#[test]
fn versioned_refuses_what_a_skip_would_lose() {
    for sql in BY_BOUND_VALUE.iter().chain(GUARDED) {
        assert_refused(VERSIONED, &running(sql), "its change would be lost");
    }
    for sql in [BY_CONSTANT, PLAIN_INSERTS, REPEATABLE].concat() {
        assert_passes(VERSIONED, &running(sql));
    }
}

#[test]
fn a_claim_or_an_assumption_admits_any_sql() {
    for sql in [BY_BOUND_VALUE, PLAIN_INSERTS].concat() {
        assert_passes(r#"key = "id", strategy = "dedup_table""#, &running(sql));
        assert_passes(
            &format!(r#"{NATURAL}, assume_safe = "a trigger dedups""#),
            &running(sql),
        );
    }
}

#[test]
fn literals_are_found_in_every_form() {
    for body in [
        "query(SQL);",
        "sqlx::query_as::<_, (i64, i64)>(SQL);",
        "idem_runtime::sqlx::query_scalar(SQL);",
        "sqlx::query_with(SQL, arguments);",
        "sqlx::raw_sql(AssertSqlSafe(SQL));",
        "sqlx::query!(SQL, event.id as i64);",
        "sqlx::query_as!(Row, SQL);",
        "query_scalar_unchecked!(SQL);",
        "tx.execute(SQL);",
        "let sql = SQL; sqlx::query(sql);",
        "const UPDATE: &str = SQL; sqlx::query(UPDATE);",
        "static UPDATE: &str = SQL; sqlx::query(UPDATE);",
        "sqlx::query(UPDATE); const UPDATE: &str = SQL;",
        r#"let sql = if due { "SELECT 1" } else { SQL }; query(sql.trim());"#,
        r#"for sql in ["SELECT 1", SQL] { tx.execute(sql); }"#,
        "query(indoc! { SQL });",
        "query(AssertSqlSafe(String::from(SQL)));",
        r#"query(AssertSqlSafe(format!("UPDATE {table} SET n = n + 1 WHERE {}", filter)));"#,
        r#"let mut b = QueryBuilder::new("UPDATE t"); b.push(" SET n = n + 1 WHERE id = ").push_bind(id); b.build();"#,
        r#"query_file!("src/tests/relative_update.sql");"#,
        "for line in lines { if line.due { try_join!(async { sqlx::query(SQL) })?; } }",
        r#"sqlx::query(concat!("UPDATE t ", "SET n = n + 1"));"#,
        r#"sqlx::query!("UPDATE t " + "SET n = n + 1");"#,
    ] {
        assert_refused(
            NATURAL,
            &handler(&body.replace("SQL", r##"r#"UPDATE t SET n = n + 1"#"##)),
            "`n = n + 1`",
        );
    }
}

#[test]
fn text_that_is_not_run_as_it_stands_passes() {
    for body in [
        r#"tracing::debug!("UPDATE t SET n = n + 1");"#,
        r#"graphql::query("UPDATE t SET n = n + 1");"#,
        r#"QueryBuilder::new("INSERT INTO t VALUES (1)").push(" ON CONFLICT DO NOTHING");"#,
        r#"let mut sql = "INSERT INTO t VALUES (1)".to_owned(); sql += " ON CONFLICT DO NOTHING"; query(AssertSqlSafe(sql));"#,
        r#"query(AssertSqlSafe(format!("INSERT INTO t VALUES (1) {on_conflict}")));"#,
        r#"query(AssertSqlSafe(format!("UPDATE t SET {} = {} + 1", to, from)));"#,
        r#"let mut b = QueryBuilder::new("INSERT INTO t VALUES (1)"); add_conflict(&mut b); b.build();"#,
        r#"query("DELETE FROM t WHERE a = $1"); for line in lines { query("INSERT INTO t VALUES ($1)"); }"#,
    ] {
        assert_passes(NATURAL, &handler(body));
    }
}

#[test]
fn sql_too_deep_to_walk_is_read_as_far_as_it_can_be() {
    let update = |value: String| running(&format!("UPDATE t SET n = {value}1"));
    assert_refused(
        NATURAL,
        &update("n + ".repeat(5_000)),
        "builds on the old value",
    );
    assert_passes(NATURAL, &update("n OR ".repeat(5_000)));
    assert_passes(
        NATURAL,
        &update("(SELECT ".repeat(500) + &") x y ".repeat(500)),
    );
}

#[test]
fn syntax_that_the_parser_lacks_hides_only_itself() {
    for sql in [
        "WITH l AS (SELECT id FROM t FOR NO KEY UPDATE) UPDATE t SET n = n + $1 FROM l",
        "UPDATE t SET n = n + $1 WHERE id IN (SELECT id FROM t FOR NO KEY UPDATE SKIP LOCKED)",
        "WITH o AS (SELECT n FROM t FOR KEY SHARE) UPDATE t SET n = o.n + $2 FROM o",
        "INSERT INTO t (k, n) VALUES ($1, $2) ON CONFLICT (lower(k)) DO UPDATE SET n = t.n + excluded.n",
        "INSERT INTO t SELECT $1, unnest($2) ON CONFLICT (k) DO UPDATE SET n = t.n + $3",
        "UPDATE ONLY t * SET a[1].b = 2, n = t.n + $1 WHERE CURRENT OF c",
        "UPDATE t SET n = GREATEST(n - $1, no parser knows this)",
        "WITH r AS (UPDATE t SET n = n + $1 RETURNING *) no parser knows this SELECT 1",
        "MERGE INTO t USING no parser knows this WHEN MATCHED THEN UPDATE SET n = n + $1",
        "UPDATE t SET n = n + ?, note = 'not closed",
    ] {
        assert_refused(NATURAL, &running(sql), "builds on the old value");
        assert_refused(VERSIONED, &running(sql), "its change would be lost");
    }
    for sql in [
        "INSERT INTO t (k) VALUES ($1) ON CONFLICT (lower(k)) DO NOTHING",
        "INSERT INTO t SELECT $1 WHERE NOT EXISTS (SELECT 1 FROM t FOR KEY SHARE)",
        "INSERT INTO t SELECT $1, unnest($2) ON CONFLICT DO NOTHING",
        "INSERT INTO t SELECT no parser knows this",
        "UPDATE t SET n = n + 1, s = 'paid' WHERE no parser knows this AND s = 'open'",
        "DELETE FROM t WHERE no parser knows this; INSERT INTO t VALUES (1)",
        "CREATE TRIGGER no parser knows this BEGIN SELECT 1; UPDATE t SET n = n + 1; END",
    ] {
        assert_passes(NATURAL, &running(sql));
    }
}

#[test]
fn unknown_syntax_beside_a_statement_changes_no_verdict() {
    let forms = [
        "SQL\n RETURNING no parser knows this",
        "no parser knows this; SQL",
        "SQL\n; SELECT 1 FROM t FOR NO KEY UPDATE",
    ];
    let lists = [
        (BY_BOUND_VALUE, Some("builds on the old value")),
        (BY_CONSTANT, Some("builds on the old value")),
        (PLAIN_INSERTS, Some("no conflict clause")),
        (REPEATABLE, None),
        (GUARDED, None),
    ];
    for (form, (list, phrase)) in forms.iter().flat_map(|form| lists.map(|it| (form, it))) {
        for item in list.iter().map(|sql| running(&form.replace("SQL", sql))) {
            match phrase {
                Some(phrase) => assert_refused(NATURAL, &item, phrase),
                None => assert_passes(NATURAL, &item),
            }
        }
    }
}

#[test]
fn mangled_sql_never_panics() {
    let all = [BY_BOUND_VALUE, BY_CONSTANT, PLAIN_INSERTS, REPEATABLE].concat();
    let (mut rng, mut refused) = (fastrand::Rng::with_seed(16), 0);
    for _ in 0..600 {
        let mut words: Vec<_> = rng.choice(&all).unwrap().split(' ').collect();
        let strays = [
            "(",
            ")",
            "[",
            ",",
            "'",
            "WITH",
            "SET",
            "ON CONFLICT",
            "DO",
            "WHERE",
            "é",
        ];
        words.insert(rng.usize(..=words.len()), rng.choice(strays).unwrap());
        words.remove(rng.usize(..words.len()));
        refused += errors(expand(NATURAL, &running(&words.join(" ")))).len();
    }
    assert!(refused > 50, "only {refused} were still read");
}

#[test]
fn a_conflict_on_a_fresh_value_never_comes() {
    let upsert = |values: &str, target: &str, form: &str| {
        let sql =
            format!("INSERT INTO t (a, id) VALUES ({values}) ON CONFLICT {target} DO NOTHING");
        handler(&form.replace("SQL", &format!("{sql:?}")))
    };
    let random = "query(SQL).bind(event.id).bind(Uuid::new_v4());";
    for (values, form) in [
        ("$1, $2", random),
        ("?, ?", random),
        ("?1, ?2", random),
        (
            "$1, $2::uuid",
            "let id = Uuid::now_v7().to_string(); query!(SQL, event.id, id);",
        ),
        ("$2, $1", "stage!(tx, SQL, Utc::now(), event.id);"),
        (
            "$1, $2",
            "let mut q = query(SQL); q = q.bind(1); q = q.bind(Ulid::new());",
        ),
        ("$1, gen_random_uuid()", "query(SQL);"),
        ("?, lower(hex(randomblob(16)))", "query(SQL);"),
    ] {
        assert_refused(
            NATURAL,
            &upsert(values, "(id)", form),
            "never meets its conflict",
        );
        assert_passes(NATURAL, &upsert(values, "(a)", form));
        // Another unique key may be what stops the copy.
        assert_passes(NATURAL, &upsert(values, "", form));
    }
    for bound in [
        "sha256(&event.file)",
        "existing.unwrap_or_else(Uuid::new_v4)",
    ] {
        let form = format!("query(SQL).bind(1).bind({bound});");
        assert_passes(NATURAL, &upsert("$1, $2", "(id)", &form));
    }
}
