//! Who is let in, and what is refused before it is read.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::Command;

use crate::support::{Cluster, eventually};

const SECRET: &str = "0123456789abcdef0123";

/// The status of the answer to `request`, with the connection left open as if more were to come.
async fn status_of(cluster: &Cluster, request: &str) -> String {
    let mut stream = TcpStream::connect(cluster.direct_address(1)).await.unwrap();
    stream.write_all(request.replace('\n', "\r\n").as_bytes()).await.unwrap();
    let line = BufReader::new(stream).lines().next_line().await.unwrap().unwrap_or_default();
    line.split(' ').nth(1).unwrap_or("closed").into()
}

#[tokio::test]
async fn browsers_and_large_or_slow_requests_are_refused() {
    let cluster = Cluster::start(1, &[]).await;
    let long_head = format!("GET /status HTTP/1.1\nHost: localhost\nX: {}", "x".repeat(1 << 16));
    let chunked = "POST /claim/a HTTP/1.1\nHost: localhost\nTransfer-Encoding: chunked\n\n100001\n";
    let long_chunk = format!("{chunked}{}", "x".repeat((1 << 20) + 1));
    let cases = [
        ("GET /status HTTP/1.1\nHost: localhost:1\n\n", "200"),
        ("GET /status HTTP/1.1\nHost: [::1]:1\n\n", "200"),
        ("POST /claim/a HTTP/1.1\nHost: 127.0.0.1\nOrigin: http://page.invalid\n\n", "403"),
        ("POST /raft/1 HTTP/1.1\nHost: 127.0.0.1\nOrigin: null\n\n", "403"),
        ("GET /keys/a HTTP/1.1\nHost: localhost.page.invalid\n\n", "403"),
        ("GET /keys/a HTTP/1.1\nHost: localhost\nSec-Fetch-Site: cross-site\n\n", "403"),
        ("POST /raft/2/c/1 HTTP/1.1\nHost: localhost\n\n", "421"),
        ("GET /keys/a HTTP/1.0\n\n", "403"),
        ("GET /claim/a HTTP/1.1\nHost: localhost\n\n", "400"),
        ("POST /claim/a HTTP/1.1\nHost: localhost\nContent-Length: 1048577\n\n", "413"),
        ("POST /raft/1 HTTP/1.1\nHost: localhost\nContent-Length: 4194305\n\n", "413"),
        ("POST /raft/1/c/1 HTTP/1.1\nHost: localhost\nContent-Length: 4\n\njunk", "400"),
        (&long_chunk, "413"),
        // With its two carriage returns, this is the limit to the byte.
        (&long_head[..(1 << 16) - 2], "431"),
        ("POST /claim/a HTTP/1.1\nHost: localhost\nContent-Length: 5\n\nslow", "408"),
        ("POST /claim/a HTTP/1.1\nHost: loc", "closed"),
    ];
    let checks =
        cases.map(async |(request, status)| assert_eq!(status_of(&cluster, request).await, status, "{request:.80}"));
    futures_util::future::join_all(checks).await;
    assert_eq!(cluster.ask(1, "GET /keys/a", "").await.0, 404);
    assert_private(&cluster.folder(1));
}

fn assert_private(path: &Path) {
    // A file of a running database can go at any time.
    let Ok(metadata) = path.metadata() else { return };
    assert_eq!(metadata.permissions().mode() & 0o077, 0, "{path:?}");
    path.read_dir().into_iter().flatten().for_each(|entry| assert_private(&entry.unwrap().path()));
}

/// Makes an authority, a certificate for 127.0.0.1 and the secret, as the manual does. Returns the nodes' options.
async fn credentials(dir: &TempDir) -> Vec<String> {
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc";
    for arguments in [
        format!("{new} -subj /CN=ca -keyout ca.key -out ca.pem"),
        format!(
            "{new} -subj /CN=node -keyout node.key -out node.pem -CA ca.pem -CAkey ca.key \
            -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1"
        ),
    ] {
        let output = Command::new("openssl").args(arguments.split(' ')).current_dir(dir).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    std::fs::write(dir.path().join("secret"), format!("{SECRET}\n")).unwrap();
    let files = [("tls-cert", "node.pem"), ("tls-key", "node.key"), ("tls-ca", "ca.pem"), ("secret-file", "secret")];
    files.map(|(option, name)| format!("--{option}={}", dir.path().join(name).display())).into()
}

#[tokio::test]
async fn with_tls_clients_and_peers_need_the_secret_and_peers_check_certificates() {
    let (ours, theirs) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let options = credentials(&ours).await;
    let mut cluster = Cluster::start(2, &Vec::from_iter(options.iter().map(String::as_str))).await;
    let [node, third, fourth] = [1, 3, 4].map(|id| cluster.address(id));
    let curl = async |secret: &str, method: &str, path: &str, body: &str| {
        let mut curl = Command::new("curl");
        curl.args(["-q", "-s", "--noproxy", "*", "-w", "%{http_code}", "-X", method, "-d", body, "--cacert"]);
        curl.arg(ours.path().join("ca.pem")).args(["-H", "Idempotency-Key: 1", "--oauth2-bearer", secret]);
        String::from_utf8(curl.arg(format!("https://{node}{path}")).output().await.unwrap().stdout).unwrap()
    };
    eventually("a claim", async || (curl(SECRET, "POST", "/claim/a", "ada").await == "won\n200").then_some(())).await;
    for path in ["/claim/b", "/raft/1", "/status"] {
        for wrong in ["x", &SECRET[1..], &SECRET.replace('f', "g"), &format!("{SECRET}4")] {
            assert!(curl(wrong, "POST", path, "").await.ends_with("401"));
        }
    }
    assert_ne!(status_of(&cluster, "GET /status HTTP/1.1\nHost: localhost\n\n").await, "200");

    cluster.options = credentials(&theirs).await;
    cluster.start_node(3).await;
    let answer = curl(SECRET, "PUT", "/nodes/3", &third.to_string()).await;
    assert!(answer.contains("invalid peer certificate"), "{answer}");

    std::fs::write(ours.path().join("secret"), "another-long-secret").unwrap();
    cluster.options = options;
    cluster.start_node(4).await;
    let answer = curl(SECRET, "PUT", "/nodes/4", &fourth.to_string()).await;
    assert!(answer.contains("401 Unauthorized"), "{answer}");
    let answer = curl(SECRET, "PUT", "/nodes/4", &format!("localhost:{}", fourth.port())).await;
    assert!(answer.contains("not valid for name"), "{answer}");
}
