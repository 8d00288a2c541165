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
            "provider.charge(IdempotencyKey::new(Uuid::new_v4()), amount);",
            "Payment { idempotency_key: IdempotencyKey::new(Uuid::new_v4()) };",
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

/// A value, and what an error calls it.
const SOURCES: &[(&str, &str)] = &[
    ("Uuid::new_v4()", "a random value"),
    ("Utc::now()", "the clock"),
    ("Sha256::digest(&event.body)", "a hash"),
    ("compute_hash(event).await?", "a hash"),
    ("Uuid::new_v5(&SPACE, &event.body)", "a hash"),
    ("event.payload_hash", "a hash"),
    ("event.meta.signature", "a hash"),
    (r#"headers.get("stripe-signature")?"#, "a hash"),
    ("record.offset()", "a value of one delivery"),
    ("event.delivery_tag", "a value of one delivery"),
    ("event.received_at.seconds", "a value of one delivery"),
    ("serde_json::to_string(event)?", "the message's content"),
    ("json!(event).to_string()", "the message's content"),
    ("event.encode_to_vec()", "the message's content"),
    (r#"format!("{event:?}")"#, "the message's content"),
    ("event.payload", "the message's content"),
    ("done.last_insert_rowid()", "the id of a new row"),
];

const SOUND_SOURCES: &[&str] = &[
    "event.id",
    "event.order_id",
    "event.created_at",
    "event.payload.order",
    r#"event.payload["order"]"#,
    "parse_reference(&event.body)?",
    "serde_json::to_string(&event.id)?",
    "Uuid::new_v5(&SPACE, event.id.as_bytes())",
    "find_by_hash(tx, &event.payload_hash).await?",
    "create(Utc::now()).await?",
];

/// Statements that take the value in `v` to a new `v`.
const WAYS: &[&str] = &[
    "let w = v.clone(); let v = &w;",
    "let v = v.to_string();",
    r#"let v = format!("charge-{v}");"#,
    r#"let v = format!("{}-{n}", event.id, n = v);"#,
    "let (_, v) = (1, v);",
    "let pair = (event.id, v); let v = pair.1;",
    "let charge = Charge { at: Utc::now(), reference: v }; let v = charge.reference;",
    "let Charge { reference: v, .. } = Charge { reference: v, amount };",
    "let mut charge = Charge::default(); charge.reference = v; let v = charge.reference;",
    "let Some(v) = Some(v) else { return Ok(()) };",
    "let v = match Some(v) { Some(inner) => inner, None => event.id };",
    "let v = if urgent { event.id } else { v };",
    "let mut w = v; if urgent { w = event.id; } let v = w;",
    "let v = event.reference.unwrap_or_else(|| v);",
    "let v = Some(v).map(|it| it.to_string()).unwrap();",
    "let mut w = String::new(); w.push_str(&v); let v = w;",
    r#"let mut w = "charge-".to_owned(); w += &v; let v = w;"#,
    r#"let mut w = String::new(); write!(w, "{v}")?; let v = w;"#,
    "let make = || v; let v = make();",
    "let v = async { v }.await;",
];

const PLACES: &[&str] = &[
    r#"request.header("Idempotency-Key", v);"#,
    r#"tx.outbound_key(("charge", v))?;"#,
    r#"tx.outbound_key_as("charge", &v)?;"#,
    r#"json!({ "idempotency_key": v });"#,
    r#"form["idempotency_key"] = v;"#,
    r#"if let Ok(key) = HeaderValue::from_str(&v) { headers.insert("Idempotency-Key", key); }"#,
];

#[test]
fn a_value_is_followed_by_any_way_to_any_key() {
    let mut rng = fastrand::Rng::with_seed(16);
    for round in 0..1500 {
        let ways: String = (0..round % 4).map(|_| *rng.choice(WAYS).unwrap()).collect();
        let place = rng.choice(PLACES).unwrap();
        let body = |source| handler(&format!("let v = {source}; {ways} {place}"));
        let (source, name) = *rng.choice(SOURCES).unwrap();
        assert_refused(OPTIONS, &body(source), &format!("is made from {name}"));
        assert_passes(OPTIONS, &body(rng.choice(SOUND_SOURCES).unwrap()));
    }
}

#[test]
fn names_buffers_and_local_functions_are_followed() {
    assert_all_refused(
        "is made from",
        &[
            r#"let Event { payload_hash: h, .. } = event; tx.outbound_key(("a", h))?;"#,
            r#"let body_digest = compute(event); tx.outbound_key(("a", body_digest))?;"#,
            r#"let mut b = [0; 16]; rng.fill_bytes(&mut b); tx.outbound_key(("a", hex::encode(b)))?;"#,
            r#"fn key() -> Uuid { Uuid::new_v4() } r.header("Idempotency-Key", key());"#,
            r#"let h = spawn_blocking(move || sha256(b)).await?; tx.outbound_key(("a", h))?;"#,
            r#"for h in lines.iter().map(|line| sha256(line)) { tx.outbound_key(("a", h))?; }"#,
        ],
    );
    for parameter in ["receipt_handle: &str", "h: &PayloadHash"] {
        let name = parameter.split(':').next().unwrap();
        let item = format!(
            r#"async fn f(tx: &mut Tx<Db>, event: &Event, {parameter}) -> Result<()> {{ tx.outbound_key(("a", {name}))?; }}"#
        );
        assert_refused(OPTIONS, &item, "outbound step is made from");
    }
}

#[test]
fn a_handlers_own_key_is_sound_in_its_body() {
    assert_passes(
        r#"key = "tx_hash", strategy = "dedup_table", assume_stable = "the chain's id""#,
        &handler(r#"let hash = &event.tx_hash; tx.outbound_key_as("pay", hash)?;"#),
    );
}

#[cfg(feature = "sql-checks")]
#[test]
fn the_id_of_a_new_row_is_no_outbound_key() {
    let body = |columns: &str, take: &str| {
        let sql = format!(r#""INSERT INTO t ({columns}) VALUES ($1, $2) RETURNING id, a""#);
        format!(
            r#"{} tx.outbound_key(("charge", v))?;"#,
            take.replace("SQL", &sql)
        )
    };
    for take in [
        "let v = query_scalar(SQL).bind(a).fetch_one(&mut *tx).await?;",
        "let (v, _) = query_as(SQL).fetch_one(&mut *tx).await?;",
        "let v = query!(SQL, a, b).fetch_one(&mut *tx).await?.id;",
        r#"let row = query(SQL).fetch_one(&mut *tx).await?; let v = row.try_get("id")?;"#,
    ] {
        assert_all_refused("the id of a new row", &[&body("a, b", take)]);
        assert_passes(OPTIONS, &handler(&body("id, a", take)));
    }
    let other_column = "let v = query!(SQL, a, b).fetch_one(&mut *tx).await?.a;";
    assert_passes(OPTIONS, &handler(&body("a, b", other_column)));
}

/// rustc gives the answer: see `nested_key_is_a_hash` among the UI tests.
#[test]
fn a_call_that_may_give_a_handler_a_bad_key_is_questioned() {
    let is_questioned = |message: &str| {
        let body =
            format!("let digest = hex::encode(sha256(event)); inner(&mut *tx, {message}).await?;");
        let expansion = expand(OPTIONS, &handler(&body)).to_string();
        expansion.contains("unless_handler")
    };
    for message in [
        "&digest",
        "&Reference(digest)",
        "Uuid::new_v4()",
        "event.reference.unwrap_or_else(Uuid::new_v4)",
        "&serde_json::to_string(event)?",
        "&Credit { event_id: Uuid::new_v4(), account_id }",
        "&Credit { id: digest, account_id }",
        "&Credit { payment_id: Uuid::new_v4(), amount }",
    ] {
        assert!(is_questioned(message), "{message}");
    }
    for message in [
        "event",
        "&event.payload",
        "&event.id, &digest",
        "&Credit::new(event.id, Utc::now())",
        "&Credit { id: event.id, at: Utc::now(), digest }",
        "&Entry { id: Uuid::new_v4(), event_id: event.id }",
        "&Entry { id: Uuid::new_v4(), order_id }",
        "&Event { seen_at: Utc::now(), ..event.clone() }",
        "&query(SQL).fetch_one(db).await?, &digest",
    ] {
        assert!(!is_questioned(message), "{message}");
    }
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
        r#"request.header("Idempotency-Key", &event.payment_id).header("X-Signature", hmac(body));"#,
        r#"let key = Uuid::new_v4(); let key = event.id; request.header("Idempotency-Key", key);"#,
        r#"let id = Uuid::new_v4(); for id in &event.lines { tx.outbound_key(("refund", id))?; }"#,
        "let key = event.id; { let key = Uuid::new_v4(); } tx.outbound_key(key)?;",
        r#"let refund = Refund { id: event.id, at: Utc::now() }; tx.outbound_key(("refund", refund.id))?;"#,
        r#"let id = create(Utc::now()).await?; tx.outbound_key(("capture", id))?;"#,
        "let steps = HashMap::new(); tx.outbound_key(steps[0])?; tx.outbound_key(event.pay_now())?;",
        r#"for offset in (0..total).step_by(100) { tx.outbound_key(("page", offset))?; }"#,
        r#"for line in lines.iter().filter(|it| it.due < Utc::now()) { tx.outbound_key(("due", line))?; }"#,
        r#"let refund = Refund::new(event.id, Utc::now()); tx.outbound_key(("refund", refund.id()))?;"#,
        r#"r.header("Idempotency-Key", extract_idempotency_key(&event.payload)?);"#,
        r#"send(request.header("Idempotency-Key", key), &event.payload); post(headers.get(IDEMPOTENCY_KEY), &event.body);"#,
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
