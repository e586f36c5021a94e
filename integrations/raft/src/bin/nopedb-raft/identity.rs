//! Which node of which cluster a folder is. Log ids repeat between clusters, so their logs must never meet.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Result, ensure};
use nopedb::Db;
use openraft::BasicNode;
use xxhash_rust::xxh3::xxh3_64;

/// Of the log's entries, the state's rows and the messages between nodes.
pub const FORMAT: &str = "1";

const FORMAT_KEY: &str = "format";
const NODE_KEY: &str = "node";
const CLUSTER_KEY: &str = "cluster";

pub struct Identity {
    pub node: u64,
    /// Unset until the node founds a cluster or is added to one.
    cluster: OnceLock<String>,
    db: Db,
}

impl Identity {
    /// Reads it from the log's database, or stores it at the first start.
    pub fn load(db: &Db, node: u64, state_dir: &Path) -> Result<Self> {
        if !db.contains(NODE_KEY)? {
            ensure!(!state_dir.exists(), "it has lost its log; remove this node and add a new one");
            db.put(FORMAT_KEY, FORMAT)?;
            db.put(NODE_KEY, node.to_string())?;
        }
        let text = |key| db.get(key).map(|value| value.map(|value| value.escape_ascii().to_string()));
        let (format, owner) = (text(FORMAT_KEY)?.unwrap_or_default(), text(NODE_KEY)?.unwrap_or_default());
        ensure!(format == FORMAT, "it has format {format}, and this release reads {FORMAT}");
        ensure!(owner == node.to_string(), "it belongs to node {owner}");
        Ok(Self { node, cluster: text(CLUSTER_KEY)?.map(OnceLock::from).unwrap_or_default(), db: db.clone() })
    }

    pub fn cluster(&self) -> Option<&str> {
        self.cluster.get().map(String::as_str)
    }

    /// Founders agree on their cluster's id without talking, as long as they were given the same settings.
    pub fn found(&self, name: &str, founders: &BTreeMap<u64, BasicNode>) -> Result<()> {
        let list: String = founders.iter().map(|(id, node)| format!(",{id}={}", node.addr)).collect();
        self.adopt(&format!("{:016x}", xxh3_64(format!("{name}{list}").as_bytes())))
    }

    /// Does nothing if the node has a cluster already.
    pub fn adopt(&self, cluster: &str) -> Result<()> {
        if self.db.put_if_absent(CLUSTER_KEY, cluster)? {
            self.cluster.get_or_init(|| cluster.into());
        }
        Ok(())
    }
}
