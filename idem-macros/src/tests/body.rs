use super::{assert_passes, assert_refused, expand, handler};

const OPTIONS: &str = r#"key = "id", strategy = "dedup_table""#;

#[track_caller]
fn assert_all_refused(phrase: &str, bodies: &[&str]) {
    for body in bodies {
        assert_refused(OPTIONS, &handler(body), phrase);
        assert_passes(
            &format!(r#"{OPTIONS}, assume_safe = "reviewed""#),
            &handler(body),
        );
    }
}

#[test]
fn unstable_idempotency_keys_are_refused() {
    assert_all_refused(
        "key is made from a random value",
        &[
            r#"http.post(url).header("Idempotency-Key", Uuid::new_v4().to_string()).send().await?;"#,
            r#"let id = Uuid::new_v4(); let key = format!("charge-{id}"); request.header("idempotency-key", &key);"#,
            r#"headers.insert(HeaderName::from_static("x-idempotency-key"), HeaderValue::from_str(&nanoid!())?);"#,
            r#"let name = "PayPal-Request-Id"; request.header(name, rand::random::<u64>());"#,
            "request.header(IDEMPOTENCY_KEY, event.key.unwrap_or_else(|| Uuid::new_v4()));",
            "request.header(IDEMPOTENCY_KEY, event.key.unwrap_or_else(Uuid::new_v4));",
            r#"send([("Nats-Msg-Id", Ulid::new())]);"#,
            r#"json!({ "amount": 1, "order": { "idempotency_key": Uuid::new_v4() } });"#,
            "Payment { idempotency_key: Uuid::new_v4().to_string(), amount };",
            "let idempotency_key = Uuid::new_v4(); Payment { idempotency_key };",
            "payment.idempotency_key = Some(Uuid::new_v4());",
            "dynamo.transact_write_items().client_request_token(Uuid::new_v4());",
            "client.with_strategy(RequestStrategy::Idempotent(Uuid::new_v4().to_string()));",
            "charge.customize().request_strategy(RequestStrategy::idempotent_with_uuid());",
            "let once = RequestStrategy::idempotent_with_uuid(); client.with_strategy(once);",
            r#"let key; key = Uuid::new_v4(); tx.outbound_key_as("charge", &key)?;"#,
            r#"tokio::try_join!(a.header("Idempotency-Key", fastrand::u64(..)).send(), b)?;"#,
        ],
    );
    assert_all_refused(
        "key is made from the clock",
        &[
            r#"request.header("Idempotency-Key", format!("{}-{}", event.id, Utc::now().timestamp()));"#,
            r#"let (id, at) = (event.id, SystemTime::now()); request.header("Idempotency-Key", format!("{at:?}"));"#,
        ],
    );
    assert_all_refused(
        "key is made from a hash",
        &[
            r#"let key = { let mut h = Sha256::new(); h.update(body); hex::encode(h.finalize()) }; r.header("Idempotency-Key", key);"#,
            "sqs.send_message().message_deduplication_id(md5::compute(&event.body));",
        ],
    );
}

#[test]
fn unstable_steps_are_refused() {
    assert_all_refused(
        "outbound step is made from",
        &[
            "tx.outbound_key(Uuid::new_v4())?;",
            r#"let key = tx.outbound_key(("charge", Utc::now().timestamp()))?; r.header("Idempotency-Key", key);"#,
            r#"request.with_extension(RequestStep::named(format!("{}", hash(&body))));"#,
        ],
    );
}

#[test]
fn writes_past_the_transaction_are_refused() {
    assert_all_refused(
        "goes to a pool",
        &[
            r#"sqlx::query("INSERT INTO t VALUES (1)").execute(db).await?;"#,
            r#"sqlx::query("update t set a = 1").bind(1).execute(&self.pool).await?;"#,
            r#"query!("DELETE FROM t").execute(&state.database).await?;"#,
            r#"sqlx::query_scalar("INSERT INTO t VALUES (1) RETURNING id").fetch_one(store.pool()).await?;"#,
            r#"let mut other = db.begin().await?; sqlx::query("DELETE FROM t").execute(&mut *other).await?;"#,
            r#"let write = sqlx::query("DELETE FROM t"); let handle = db.clone(); write.execute(&handle).await?;"#,
            r#"db.execute("TRUNCATE t").await?;"#,
            "sqlx::query(SQL).execute(db).await?;",
            "builder.build().execute(db).await?;",
        ],
    );
}

#[cfg(feature = "sql-checks")]
#[test]
fn a_write_is_found_anywhere_in_its_sql() {
    assert_all_refused(
        "goes to a pool",
        &[
            r#"sqlx::query("WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone").fetch_all(db).await?;"#,
            r#"sqlx::query("-- don't\nINSERT INTO t VALUES (1)").execute(db).await?;"#,
            r#"sqlx::query("/* it's */ INSERT INTO t VALUES (1)").execute(db).await?;"#,
            r#"sqlx::raw_sql("SELECT '--'; DELETE FROM t").execute(db).await?;"#,
            r#"sqlx::query(r"INSERT INTO t VALUES ('it\'s')").execute(db).await?;"#,
        ],
    );
}

#[test]
fn sound_bodies_pass() {
    for body in [
        r#"request.header("Idempotency-Key", tx.outbound_key("charge")?).header("X-Request-Id", Uuid::new_v4());"#,
        r#"request.header("Idempotency-Key", &event.payload_hash).header("X-Signature", hmac(body));"#,
        r#"let key = Uuid::new_v4(); let key = event.id; request.header("Idempotency-Key", key);"#,
        r#"let id = Uuid::new_v4(); for id in &event.lines { tx.outbound_key(("refund", id))?; }"#,
        "let key = event.id; { let key = Uuid::new_v4(); } tx.outbound_key(key)?;",
        r#"let refund = Refund { id: event.id, at: Utc::now() }; tx.outbound_key(("refund", refund.id))?;"#,
        r#"let id = create(Utc::now()).await?; tx.outbound_key(("capture", id))?;"#,
        "let steps = HashMap::new(); tx.outbound_key(steps[0])?; tx.outbound_key(event.pay_now())?;",
        r#"tracing::info!("sent the idempotency key", Utc::now());"#,
        r#"sqlx::query("INSERT INTO t VALUES ($1, $2)").bind(Uuid::new_v4()).execute(&mut *tx).await?;"#,
        r#"sqlx::query("SELECT replace(a, 'delete from', '') FROM t FOR UPDATE").fetch_one(db).await?;"#,
        r#"sqlx::query("SELECT pg_sleep(1)").execute(db).await?; sqlx::query(SQL).fetch_all(db).await?;"#,
        r#"let db = &mut **tx; sqlx::query("DELETE FROM t").execute(db).await?;"#,
        r#"let mut nested = tx.begin().await?; sqlx::query("DELETE FROM t").execute(&mut *nested).await?;"#,
        "thread_pool.execute(|| work()); http.execute(&request).await?;",
    ] {
        assert_passes(OPTIONS, &handler(body));
    }
}

#[test]
fn outbound_calls_are_noticed() {
    let calls_out = |item: &str| {
        expand(OPTIONS, item)
            .to_string()
            .contains("calls_out : true")
    };
    for body in [
        r#"tx.outbound_key("a")?;"#,
        r#"format!("{}", Tx::outbound_key_as(tx, "a", &id)?);"#,
    ] {
        assert!(calls_out(&handler(body)), "{body}");
    }
    for body in [
        "event.post.id;",
        "ledger.post(entry);",
        "document.patch(changes);",
        "post(event);",
        "http.get(url);",
        r#""outbound_key";"#,
    ] {
        assert!(!calls_out(&handler(body)), "{body}");
    }
    assert!(calls_out(
        "async fn f(tx: &mut Tx<Db>, e: &E, http: Arc<ClientWithMiddleware>) -> Result<()> {}"
    ));
}

#[test]
fn a_handler_can_say_that_it_calls_out() {
    let with = |value: &str| format!("{OPTIONS}, calls_out = {value}");
    let hidden = handler("charge(tx, event).await?;");
    for value in ["true", "false"] {
        let expansion = expand(&with(value), &hidden).to_string();
        assert!(expansion.contains(&format!("calls_out : {value}")));
    }
    let visible = handler(r#"tx.outbound_key("a")?;"#);
    assert_passes(&with("true"), &visible);
    assert_refused(&with("false"), &visible, "does call out");
    assert_refused(&with(r#""true""#), &hidden, "without quotes");
    assert_refused(&with("true, calls_out = true"), &hidden, "given twice");
}
