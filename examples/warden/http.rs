//! An HTTP server that answers `GET /check?id=N` with 200 or 404, and the clients that load it.
//!
//! It knows its store only as a closure, so that any store can stand behind the same server.

use std::convert::Infallible;
use std::error::Error;
use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::body::Incoming;
use hyper::header::HOST;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode, client, server};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

const CLIENTS: u64 = 100;
/// How long past its planned end a run may take before it fails.
const GRACE: Duration = Duration::from_secs(10);

type Failure = Box<dyn Error + Send + Sync>;

/// The answers that the clients got, each checked against the truth.
#[derive(Debug, Default)]
pub struct Served {
    pub found: u64,
    pub not_found: u64,
    pub elapsed: Duration,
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

/// Serves `is_user` on loopback while 100 keep-alive clients ask it for `duration`.
///
/// The store must hold `id_of(0)..id_of(users)`. Half the requests name an absent id.
/// A wrong answer is an error.
pub fn serve_and_load<E: Display + 'static>(
    users: u64,
    duration: Duration,
    is_user: impl Fn(u64) -> Result<bool, E> + Send + Sync + 'static,
) -> Result<Served, Failure> {
    tokio::runtime::Runtime::new()?.block_on(async {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        tokio::spawn(serve(listener, Arc::new(is_user)));
        tokio::time::timeout(duration + GRACE, load(address, users, duration)).await?
    })
}

async fn serve<E: Display + 'static>(
    listener: TcpListener,
    is_user: Arc<impl Fn(u64) -> Result<bool, E> + Send + Sync + 'static>,
) -> Result<(), Failure> {
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let is_user = is_user.clone();
        let service = service_fn(move |request| {
            let mut response = Response::new(String::new());
            *response.status_mut() = check(&request, &*is_user);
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
    Ok(total)
}

async fn ask_until(end: Instant, address: SocketAddr, users: u64, seed: u64) -> Result<Served, Failure> {
    let stream = TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    let (mut sender, connection) = client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);

    let mut random = fastrand::Rng::with_seed(seed);
    let mut served = Served::default();
    while Instant::now() < end {
        let valid = random.bool();
        let id = id_of(random.u64(..users)) + u64::from(!valid);
        let request = Request::get(format!("/check?id={id}")).header(HOST, "localhost");
        sender.ready().await?;
        match sender.send_request(request.body(String::new())?).await?.status() {
            StatusCode::OK if valid => served.found += 1,
            StatusCode::NOT_FOUND if !valid => served.not_found += 1,
            status => return Err(format!("wrong answer for id {id}: {status}").into()),
        }
    }
    Ok(served)
}
