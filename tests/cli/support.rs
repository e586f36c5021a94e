//! Running the binary in a scratch folder.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Output, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{env, fs, thread};

use nopedb::Db;

pub const BINARY: &str = env!("CARGO_BIN_EXE_nopedb");

pub type Row = (Vec<u8>, Vec<u8>);

pub struct Sandbox(tempfile::TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// `program` with all three streams piped. `arguments` are split at spaces.
    pub fn program(&self, program: &str, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(&self.0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn command(&self, arguments: &str) -> Command {
        self.program(BINARY, arguments)
    }

    pub fn run(&self, arguments: &str) -> Ran {
        self.feed(arguments, "")
    }

    pub fn feed(&self, arguments: &str, input: impl AsRef<[u8]>) -> Ran {
        finish(&mut self.command(arguments), input)
    }

    /// Runs a bash script that can call `nopedb`.
    pub fn shell(&self, script: &str) -> Ran {
        let mut folders = vec![Path::new(BINARY).parent().unwrap().to_path_buf()];
        folders.extend(env::split_paths(&env::var_os("PATH").unwrap()));
        finish(self.program("bash", "-c").arg(script).env("PATH", env::join_paths(folders).unwrap()), "")
    }

    pub fn open(&self, name: &str) -> Db {
        Db::open(self.path(name)).unwrap()
    }

    /// The default keyspace's rows, read through the library.
    pub fn rows(&self, name: &str) -> Vec<Row> {
        let db = Db::options().read_only(true).open(self.path(name)).unwrap();
        db.iter().map(|row| row.map(|(key, value)| (key.to_vec(), value.to_vec())).unwrap()).collect()
    }

    /// What `stats --json` says of the database `db`.
    pub fn stats(&self) -> serde_json::Value {
        serde_json::from_str(&self.run("stats db --json").text()).unwrap()
    }

    /// Starts a command that is given one line at a time.
    pub fn converse(&self, arguments: &str) -> Conversation {
        let mut child = self.command(arguments).spawn().unwrap();
        let (input, output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        let (sender, answers) = mpsc::channel();
        thread::spawn(move || BufReader::new(output).lines().try_for_each(|line| sender.send(line.unwrap())));
        Conversation { child, input, answers }
    }
}

pub struct Conversation {
    pub child: Child,
    input: ChildStdin,
    answers: Receiver<String>,
}

impl Conversation {
    /// Sends `text` and waits for one line. The timeout only turns a hang into a failure.
    pub fn ask(&mut self, text: &str) -> String {
        self.input.write_all(text.as_bytes()).unwrap();
        self.answers.recv_timeout(Duration::from_secs(120)).expect("an answer while the input is still open")
    }

    pub fn end(mut self) {
        drop(self.input);
        assert!(self.child.wait().unwrap().success());
    }
}

pub fn finish(command: &mut Command, input: impl AsRef<[u8]>) -> Ran {
    let mut child = command.spawn().unwrap();
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref());
    let output = thread::scope(|scope| {
        // A command that fails early need not read its input.
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    });
    output.into()
}

pub struct Ran {
    pub status: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        Self { status: output.status.code(), stdout: output.stdout, stderr: String::from_utf8(output.stderr).unwrap() }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn says(self, message: &str) -> Self {
        assert!(self.stderr.contains(message), "expected {message:?} in {:?}", self.stderr);
        self
    }

    #[track_caller]
    pub fn fails(self, message: &str) -> Self {
        self.exits(2).says(message)
    }

    #[track_caller]
    pub fn prints(self, expected: impl AsRef<[u8]>) -> Self {
        let ran = self.ok();
        assert_eq!(ran.stdout.escape_ascii().to_string(), expected.as_ref().escape_ascii().to_string());
        ran
    }

    #[track_caller]
    pub fn text(self) -> String {
        String::from_utf8(self.ok().stdout).unwrap()
    }
}

/// One line for each number.
pub fn numbered(numbers: impl IntoIterator<Item = u32>) -> String {
    numbers.into_iter().map(|number| format!("key{number:07}\n")).collect()
}

pub fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

/// Rows with every byte value, an empty key and an empty value, in key order.
pub fn awkward_rows() -> Vec<Row> {
    let mut rows: Vec<Row> = (0..=255).map(|byte| (vec![byte, b'k'], vec![b'v', byte])).collect();
    rows.push((Vec::new(), b"empty key".to_vec()));
    rows.push((b"empty value".to_vec(), Vec::new()));
    rows.push(("naïve \"\\ ==> \u{9b}".into(), "0x00\r\n".into()));
    rows.push((vec![b'x'; 65_535], vec![0xfe; 300_000]));
    rows.sort();
    rows
}

/// Whether `program` can be run. A test that needs it is skipped without it, except in CI.
pub fn installed(program: &str, package: &str) -> bool {
    let found = Command::new(program).arg("--version").output().is_ok();
    if !found {
        let reason = format!("{program} is not installed (Debian: {package})");
        assert!(env::var("CI").as_deref() != Ok("true"), "{reason}");
        // Written directly, as the harness hides what a passing test prints.
        let notice = format!("skipped {}: {reason}\n", thread::current().name().unwrap());
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    found
}

/// Loads a file into `db`.
pub fn load_file(sandbox: &Sandbox, name: &str, content: impl AsRef<[u8]>, options: &str) -> Ran {
    sandbox.write(name, content);
    finish(sandbox.command(&format!("load db {options}")).arg(name), "")
}

/// Asserts that a file loads as the rows that `scan` prints as `expected`.
#[track_caller]
pub fn assert_reads(name: &str, content: impl AsRef<[u8]>, options: &str, expected: &str) -> Ran {
    let sandbox = Sandbox::new();
    let ran = load_file(&sandbox, name, content, options).ok();
    sandbox.run("scan db").prints(expected);
    ran
}

/// Asserts that a file is refused with a message that has all the `parts`, and that nothing is stored.
#[track_caller]
pub fn assert_refused(name: &str, content: impl AsRef<[u8]>, options: &str, parts: &[&str]) {
    let sandbox = Sandbox::new();
    let mut ran = load_file(&sandbox, name, content, options).exits(2);
    for part in parts {
        ran = ran.says(part);
    }
    assert!(!sandbox.path("db").exists());
}

/// The shell script in the manual that holds `words`.
pub fn script_in_manual(words: &str) -> &'static str {
    let blocks = include_str!("../../docs/cli.md").split("```").filter_map(|block| block.strip_prefix("bash\n"));
    let scripts: Vec<_> = blocks.filter(|script| script.contains(words)).collect();
    assert_eq!(scripts.len(), 1, "{words}");
    scripts[0]
}
