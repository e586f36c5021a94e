//! The listener, which serves clients and peers on one port, and the limits on what they send.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use nopedb_raft::codec::decode;
use nopedb_raft::store::MAX_COMMAND_BYTES;
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use crate::api::{self, Response};
use crate::identity::FORMAT;
use crate::message::{MAX_MESSAGE_BYTES, Message};
use crate::node::Node;
use crate::rpc::PeerService;
use crate::security::Security;

/// The request line and the headers together.
const MAX_HEAD_BYTES: usize = 64 << 10;
/// For a TLS handshake, a request's head and its body, each. An idle connection is closed after it too.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// More wait to be accepted.
const MAX_CONNECTIONS: u64 = 4096;
/// Clients' bodies that are in memory at once. More have to wait.
const BODY_BUDGET_BYTES: usize = 16 << 20;

pub struct Server {
    node: Arc<Node>,
    security: Arc<Security>,
    pub peer_service: PeerService,
    body_budget: Semaphore,
}

impl Server {
    pub fn new(node: Arc<Node>, security: Arc<Security>) -> Arc<Self> {
        let peer_service = PeerService::new(node.clone());
        Arc::new(Self { node, security, peer_service, body_budget: Semaphore::new(BODY_BUDGET_BYTES) })
    }

    /// It never returns.
    pub async fn listen(self: Arc<Self>, listener: TcpListener) -> anyhow::Result<()> {
        // A forwarded call takes a second descriptor, and the databases need theirs.
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS.min(descriptors / 4) as usize));
        loop {
            let place = places.clone().acquire_owned().await?;
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(self.clone().accept(stream, place))),
                Err(error) => {
                    log::warn!("node {}: cannot accept a connection: {error}", self.node.identity.node);
                    sleep(Duration::from_millis(200)).await;
                }
            }
        }
    }

    /// A connection that fails concerns only its other end, which can tell why.
    async fn accept(self: Arc<Self>, stream: TcpStream, _place: OwnedSemaphorePermit) {
        let _ = stream.set_nodelay(true);
        let Some(acceptor) = &self.security.acceptor else { return self.serve(stream).await };
        if let Ok(Ok(stream)) = timeout(READ_TIMEOUT, acceptor.accept(stream)).await {
            self.serve(stream).await;
        }
    }

    async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let steps = AtomicU64::new(0);
        let service = service_fn(|request| async {
            steps.fetch_add(1, Ordering::Relaxed);
            let response = to_hyper(self.answer(request).await);
            steps.fetch_add(1, Ordering::Relaxed);
            Ok::<_, Infallible>(response)
        });
        let mut connection = http1::Builder::new();
        connection.timer(TokioTimer::new()).header_read_timeout(READ_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
        tokio::select! {
            _ = connection.serve_connection(TokioIo::new(stream), service) => {}
            () = stall(&steps) => {}
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Response {
        let (head, body) = request.into_parts();
        if let Err((status, cause)) = self.security.admit(&head.headers) {
            return Response::text(status, cause);
        }
        let answer = match head.uri.path().strip_prefix("/raft/") {
            Some(target) if head.method == Method::POST => self.answer_peer(target, body).await,
            _ => self.answer_client(&head, body).await,
        };
        answer.unwrap_or_else(|refusal| refusal)
    }

    async fn answer_client(&self, head: &hyper::http::request::Parts, body: Incoming) -> Result<Response, Response> {
        let size = checked_size(&body, MAX_COMMAND_BYTES)?;
        let Ok(_room) = timeout(READ_TIMEOUT, self.body_budget.acquire_many(size as u32)).await else {
            return Err(Response::text(StatusCode::SERVICE_UNAVAILABLE, "too many large requests are under way"));
        };
        Ok(api::answer(&self.node, head, read(body, MAX_COMMAND_BYTES).await?).await)
    }

    /// `target` is the rest of the path. Without its check, one node reached under two ids could vote twice.
    async fn answer_peer(&self, target: &str, body: Incoming) -> Result<Response, Response> {
        checked_size(&body, MAX_MESSAGE_BYTES)?;
        let identity = &self.node.identity;
        let misdirected = |cause: String| Err(Response::text(StatusCode::MISDIRECTED_REQUEST, cause));
        let [FORMAT, cluster, node] = Vec::from_iter(target.split('/'))[..] else {
            return misdirected(format!("this node speaks format {FORMAT}"));
        };
        if node.parse() != Ok(identity.node) {
            return misdirected(format!("this is node {}", identity.node));
        }
        let body = read(body, MAX_MESSAGE_BYTES).await?;
        let message =
            decode(&body).map_err(|cause| Response::text(StatusCode::BAD_REQUEST, cause.to_string().escape_debug()))?;
        if matches!(message, Message::Join) {
            identity.adopt(cluster).map_err(|cause| Response::text(StatusCode::INTERNAL_SERVER_ERROR, cause))?;
        }
        if identity.cluster() != Some(cluster) {
            return misdirected("this node is not of the sender's cluster".into());
        }
        match self.peer_service.answer(message, body.len()).await {
            Ok(answer) => Ok(Response::bytes(answer.into())),
            Err(error) => Err(Response::text(StatusCode::INTERNAL_SERVER_ERROR, format_args!("{error:#}"))),
        }
    }
}

/// Returns once a connection has stood still after an answer, as it does when the client stops reading. `steps`
/// counts each request's start and end, so it is odd while one is being answered.
async fn stall(steps: &AtomicU64) {
    loop {
        let before = steps.load(Ordering::Relaxed);
        sleep(2 * READ_TIMEOUT).await;
        if before.is_multiple_of(2) && steps.load(Ordering::Relaxed) == before {
            return;
        }
    }
}

/// The most that `body` can come to. One that declares more than `limit` is refused unread.
fn checked_size(body: &Incoming, limit: usize) -> Result<u64, Response> {
    let size = body.size_hint().exact().unwrap_or(limit as u64);
    if size > limit as u64 { Err(too_large(limit)) } else { Ok(size) }
}

async fn read(body: Incoming, limit: usize) -> Result<Bytes, Response> {
    match timeout(READ_TIMEOUT, Limited::new(body, limit).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(cause)) if cause.is::<LengthLimitError>() => Err(too_large(limit)),
        Ok(Err(cause)) => Err(Response::text(StatusCode::BAD_REQUEST, cause)),
        Err(_) => Err(Response::text(StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time")),
    }
}

fn too_large(limit: usize) -> Response {
    Response::text(StatusCode::PAYLOAD_TOO_LARGE, format_args!("a body may have {limit} bytes"))
}

fn to_hyper(Response { status, content_type, body }: Response) -> hyper::Response<Full<Bytes>> {
    let mut response = hyper::Response::new(Full::new(body));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    // A stored value must never run as a page.
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if status == StatusCode::UNAUTHORIZED {
        headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}
