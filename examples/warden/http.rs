//! An HTTP server that answers `GET /check?id=N` with 200 or 404 and `GET /metrics` with its store's
//! figures, and the clients that load it.
//!
//! It knows its store only as two closures, so that any store can stand behind the same server.

use std::convert::Infallible;
use std::error::Error;
use std::fmt::Display;
use std::future::poll_fn;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::SendRequest;
use hyper::header::{CONTENT_TYPE, HOST, HeaderValue};
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode, client, server};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

const CLIENTS: u64 = 100;
/// How long past its planned end a run may take before it fails.
const GRACE: Duration = Duration::from_secs(10);
const PROMETHEUS_TEXT: HeaderValue = HeaderValue::from_static("text/plain; version=0.0.4");

type Failure = Box<dyn Error + Send + Sync>;

/// The answers that the clients got, each checked against the truth.
#[derive(Debug, Default)]
pub struct Served {
    pub found: u64,
    pub not_found: u64,
    pub elapsed: Duration,
    /// What `/metrics` said afterwards.
    pub metrics: String,
}

impl Served {
    pub fn per_second(&self) -> f64 {
        (self.found + self.not_found) as f64 / self.elapsed.as_secs_f64()
    }
}

/// The id of user number `user`. Ids are even, so that the absent odd ones lie between them.
pub fn id_of(user: u64) -> u64 {
    2 * user
}

/// Serves `is_user` and `metrics` on loopback while 100 keep-alive clients ask it for `duration`.
///
/// The store must hold `id_of(0)..id_of(users)`. Half the requests name an absent id.
/// A wrong answer is an error.
pub fn serve_and_load<E: Display + 'static>(
    users: u64,
    duration: Duration,
    is_user: impl Fn(u64) -> Result<bool, E> + Send + Sync + 'static,
    metrics: impl Fn() -> String + Send + Sync + 'static,
) -> Result<Served, Failure> {
    tokio::runtime::Runtime::new()?.block_on(async {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        tokio::spawn(serve(listener, Arc::new(is_user), Arc::new(metrics)));
        tokio::time::timeout(duration + GRACE, load(address, users, duration)).await?
    })
}

async fn serve<E: Display + 'static>(
    listener: TcpListener,
    is_user: Arc<impl Fn(u64) -> Result<bool, E> + Send + Sync + 'static>,
    metrics: Arc<impl Fn() -> String + Send + Sync + 'static>,
) -> Result<(), Failure> {
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let (is_user, metrics) = (is_user.clone(), metrics.clone());
        let service = service_fn(move |request: Request<Incoming>| {
            let mut response = Response::new(String::new());
            if request.uri().path() == "/metrics" {
                response.headers_mut().insert(CONTENT_TYPE, PROMETHEUS_TEXT);
                *response.body_mut() = metrics();
            } else {
                *response.status_mut() = check(&request, &*is_user);
            }
            async { Ok::<_, Infallible>(response) }
        });
        let http = server::conn::http1::Builder::new();
        tokio::spawn(http.serve_connection(TokioIo::new(stream), service));
    }
}

fn check<E: Display>(request: &Request<Incoming>, is_user: impl Fn(u64) -> Result<bool, E>) -> StatusCode {
    let target = request.uri().path_and_query();
    let id = target.and_then(|target| target.as_str().strip_prefix("/check?id=")?.parse().ok());
    match id.map(is_user) {
        Some(Ok(true)) => StatusCode::OK,
        Some(Ok(false)) => StatusCode::NOT_FOUND,
        Some(Err(error)) => {
            eprintln!("lookup failed: {error}");
            StatusCode::INTERNAL_SERVER_ERROR
        }
        None => StatusCode::BAD_REQUEST,
    }
}

async fn load(address: SocketAddr, users: u64, duration: Duration) -> Result<Served, Failure> {
    let start = Instant::now();
    let mut clients: JoinSet<_> = (0..CLIENTS).map(|seed| ask_until(start + duration, address, users, seed)).collect();
    let mut total = Served::default();
    while let Some(client) = clients.join_next().await {
        let served = client??;
        total.found += served.found;
        total.not_found += served.not_found;
    }
    total.elapsed = start.elapsed();
    total.metrics = scrape(address).await?;
    Ok(total)
}

async fn connect(address: SocketAddr) -> Result<SendRequest<String>, Failure> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let (sender, connection) = client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

async fn get(sender: &mut SendRequest<String>, target: String) -> Result<Response<Incoming>, Failure> {
    let request = Request::get(target).header(HOST, "localhost").body(String::new())?;
    sender.ready().await?;
    Ok(sender.send_request(request).await?)
}

/// Fetches `/metrics`, as Prometheus would.
async fn scrape(address: SocketAddr) -> Result<String, Failure> {
    let mut sender = connect(address).await?;
    let response = get(&mut sender, "/metrics".into()).await?;
    if response.headers().get(CONTENT_TYPE) != Some(&PROMETHEUS_TEXT) {
        return Err("/metrics has the wrong content type".into());
    }
    let mut body = response.into_body();
    let mut text = Vec::new();
    while let Some(frame) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {
        text.extend(frame?.into_data().unwrap_or_default());
    }
    Ok(String::from_utf8(text)?)
}

async fn ask_until(end: Instant, address: SocketAddr, users: u64, seed: u64) -> Result<Served, Failure> {
    let mut sender = connect(address).await?;
    let mut random = fastrand::Rng::with_seed(seed);
    let mut served = Served::default();
    while Instant::now() < end {
        let valid = random.bool();
        let id = id_of(random.u64(..users)) + u64::from(!valid);
        match get(&mut sender, format!("/check?id={id}")).await?.status() {
            StatusCode::OK if valid => served.found += 1,
            StatusCode::NOT_FOUND if !valid => served.not_found += 1,
            status => return Err(format!("wrong answer for id {id}: {status}").into()),
        }
    }
    Ok(served)
}
