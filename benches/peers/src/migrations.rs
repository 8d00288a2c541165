//! The tables of a peer that ships its migrations as files.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::ledger;
use crate::workload::Job;

pub async fn migrate(job: &Job, package: &str) -> Result<()> {
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    let arguments = ["metadata", "--locked", "--all-features", "--format-version=1", "--manifest-path", manifest];
    let metadata: Value = serde_json::from_slice(&Command::new(env!("CARGO")).args(arguments).output()?.stdout)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let path = packages.find(|it| it["name"] == package).and_then(|it| it["manifest_path"].as_str());
    let directory = Path::new(path.context("no such package")?).with_file_name("migrations");
    Ok(sqlx::migrate::Migrator::new(directory).await?.run(&ledger::create(job).await?).await?)
}
