//! An HTTP client with one connection. The benchmark uses it too.

use anyhow::Result;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

pub struct Client {
    address: String,
    connection: Option<SendRequest<Full<Bytes>>>,
}

impl Client {
    pub fn new(address: impl ToString) -> Self {
        Self { address: address.to_string(), connection: None }
    }

    /// `line` is the method and the path. Returns the status, and the body without its last newline.
    pub async fn send(&mut self, line: &str, id: Option<&str>, body: impl Into<Bytes>) -> Result<(u16, String)> {
        let (method, path) = line.split_once(' ').expect("a method and a path");
        let mut request = hyper::Request::builder().method(method).uri(path).header("host", &self.address);
        if let Some(id) = id {
            request = request.header("idempotency-key", id);
        }
        // Taken out, so that a call that fails or is dropped does not leave a broken one behind.
        let mut connection = match self.connection.take().filter(|connection| !connection.is_closed()) {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        connection.ready().await?;
        let response = connection.send_request(request.body(Full::new(body.into()))?).await?;
        let status = response.status().as_u16();
        let body = response.into_body().collect().await?.to_bytes();
        self.connection = Some(connection);
        Ok((status, String::from_utf8_lossy(&body).trim_end_matches('\n').into()))
    }

    pub async fn status(&mut self) -> Result<serde_json::Value> {
        Ok(serde_json::from_str(&self.send("GET /status", None, "").await?.1)?)
    }

    async fn connect(&self) -> Result<SendRequest<Full<Bytes>>> {
        let stream = TcpStream::connect(&self.address).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(sender)
    }
}
