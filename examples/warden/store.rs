//! The server's store. None of its calls blocks a thread of the runtime.

use nopedb::{Batch, Db, Result};

use super::http::Action;

pub async fn answer(db: Db, action: Action, id: u64) -> Result<bool> {
    let key = id.to_be_bytes();
    match action {
        Action::Check => Ok(db.get_async(key).await?.is_some()),
        Action::SignUp => db.put_if_absent_async(key, "visitor@example.com").await,
        Action::Leave => {
            let mut batch = Batch::new();
            batch.delete(key);
            db.write_async(batch).await.map(|()| true)
        }
    }
}
