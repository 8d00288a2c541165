//! What is stored and sent today equals what an independent implementation computes.

use idem_support::database::TestDb;
use idem_support::database_tests;
use idem_support::sql::{Dialect, TestBackend};

use crate::Vector;

database_tests!(digests_and_outbound_keys_match_the_golden_vectors);

async fn digests_and_outbound_keys_match_the_golden_vectors<DB: TestBackend>(db: &TestDb<DB>) {
    let store = db.store().await;
    let hex = |column: &str| match (DB::DIALECT, column) {
        (Dialect::Postgres, "version") => "encode(version, 'hex')".to_owned(),
        (Dialect::Postgres, _) => format!("replace({column}::text, '-', '')"),
        _ => format!("lower(hex({column}))"),
    };
    let claims = format!(
        "SELECT {}, handler, fingerprint FROM idem_claims",
        hex("digest")
    );
    let versions = format!(
        "SELECT {}, {}, {}, stream, scope FROM idem_versions",
        hex("entity"),
        hex("claim"),
        hex("version")
    );

    for vector in Vector::all() {
        vector.assert_applies_with_its_keys(&store).await;
        assert_eq!(db.run(&claims).await, [vector.claim_row]);
        assert_eq!(db.run(&versions).await, [vector.version_row]);
        db.run("DELETE FROM idem_claims; DELETE FROM idem_versions")
            .await;
    }
}
