//! etcd's gRPC interface, straight on hyper's HTTP/2 so that this client is as light as the other.
//!
//! The messages have only the fields that are used here.

use anyhow::{Context, Result};
use bytes::{BufMut, Bytes};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::net::TcpStream;

#[derive(Message)]
struct KeyValue {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct Compare {
    /// 1 compares the revision that created the key.
    #[prost(int32, tag = "2")]
    target: i32,
    #[prost(string, tag = "3")]
    key: String,
    #[prost(int64, optional, tag = "5")]
    create_revision: Option<i64>,
}

#[derive(Message)]
struct Operation {
    #[prost(message, optional, tag = "2")]
    put: Option<KeyValue>,
}

#[derive(Message)]
struct Txn {
    #[prost(message, optional, tag = "1")]
    compare: Option<Compare>,
    #[prost(message, optional, tag = "2")]
    success: Option<Operation>,
}

#[derive(Message)]
struct TxnResponse {
    #[prost(bool, tag = "2")]
    succeeded: bool,
}

#[derive(Message)]
struct RangeResponse {
    #[prost(int64, tag = "4")]
    count: i64,
}

#[derive(Message)]
struct Header {
    #[prost(uint64, tag = "2")]
    member_id: u64,
}

#[derive(Message)]
struct StatusResponse {
    #[prost(message, optional, tag = "1")]
    header: Option<Header>,
    #[prost(uint64, tag = "4")]
    leader: u64,
}

/// Clones share the connection.
#[derive(Clone)]
pub struct Client {
    address: String,
    connection: SendRequest<Full<Bytes>>,
}

impl Client {
    pub async fn connect(address: String) -> Result<Self> {
        let stream = TcpStream::connect(&address).await?;
        stream.set_nodelay(true)?;
        let (connection, driver) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        tokio::spawn(driver);
        Ok(Self { address, connection })
    }

    /// A put if the key has never been created, as etcd's own locks do it.
    pub async fn claim(&mut self, key: &str, value: &str) -> Result<bool> {
        let compare = Some(Compare { target: 1, key: key.into(), create_revision: Some(0) });
        let success = Some(Operation { put: Some(KeyValue { key: key.into(), value: value.into() }) });
        Ok(self.call::<TxnResponse>("KV/Txn", Txn { compare, success }).await?.succeeded)
    }

    /// Linearizable, which is the default.
    pub async fn is_absent(&mut self, key: &str) -> Result<bool> {
        let range = KeyValue { key: key.into(), value: String::new() };
        Ok(self.call::<RangeResponse>("KV/Range", range).await?.count == 0)
    }

    pub async fn leads(&mut self) -> Result<bool> {
        let status: StatusResponse = self.call("Maintenance/Status", ()).await?;
        Ok(status.header.is_some_and(|header| header.member_id == status.leader))
    }

    async fn call<T: Message + Default>(&mut self, method: &str, message: impl Message) -> Result<T> {
        // A frame is a flag for compression, a length and the message.
        let mut frame = vec![0];
        frame.put_u32(message.encoded_len() as u32);
        message.encode(&mut frame)?;
        let request = hyper::Request::post(format!("http://{}/etcdserverpb.{method}", self.address));
        let request = request.header("content-type", "application/grpc").header("te", "trailers");
        let response = self.connection.send_request(request.body(frame.into())?).await?;
        let frame = response.into_body().collect().await?.to_bytes();
        Ok(T::decode(frame.get(5..).context("etcd answered with an error")?)?)
    }
}
