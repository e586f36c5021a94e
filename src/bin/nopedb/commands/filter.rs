//! `filter build`, `filter export` and `filter check`.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand, ValueHint};
use indicatif::HumanCount;
use nopedb::filter::{BloomFilter, CountingBloomFilter, RibbonBuilder, RibbonFilter};

use crate::database::{Database, KeyOptions};
use crate::formats::{Destination, Format, FormatOptions, HEAD_BYTES, Sink, is_dump, ldb};
use crate::input::{Input, InputOptions, Keys, Purpose, key_batches};
use crate::long_keys;
use crate::output::{Output, Progress, say};
use crate::quantity::{counted, parse_rate, percent, size};

/// Make a filter file to ship, or ask one
#[derive(Subcommand)]
#[command(after_help = "Examples:
  nopedb filter build bad.filter bad-urls.txt --rate 1e-6
  nopedb filter export db users.filter --rate 0.1%
  nopedb filter check bad.filter visited.txt")]
pub enum Filter {
    Build(Build),
    Export(Export),
    Check(Check),
}

impl Filter {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Build(command) => command.run(),
            Self::Export(command) => command.run(),
            Self::Check(command) => command.run(),
        }
    }
}

/// Write a Ribbon filter of a file's keys, which are read as `load` reads them
#[derive(Args)]
#[command(mut_arg("value", |value| value.hide(true)))]
#[command(after_help = "Examples:
  nopedb filter build bad.filter bad-urls.txt.gz --rate 1e-6 --comment '#'
  nopedb filter build users.filter users.csv --key email --rate 0.1%")]
pub struct Build {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    input: InputOptions,
    /// The keys are hexadecimal
    #[arg(long, short = 'x')]
    hex: bool,
    #[command(flatten)]
    format: FormatOptions,
}

impl Build {
    fn run(self) -> Result<()> {
        let format = self.format.stated(&self.input, None)?;
        let source = self.input.open()?;
        let path = self.target.resolve()?;
        let input_path = self.input.path().and_then(|input| input.canonicalize().ok());
        ensure!(input_path.as_ref() != Some(&path), "{} is both the input and the output", self.input.name());

        let progress = source.progress("reading");
        let mut builder = RibbonBuilder::new(self.target.rate)?;
        let mut sink = Sink::new(Destination::Filter(&mut builder));
        let read = source.start(&progress).and_then(|input| self.read(input, format, &mut sink));
        read.with_context(|| self.input.name())?;
        drop(progress);
        let content = counted(sink.rows, "key");
        self.target.write(&path, builder, &content)
    }

    fn read(&self, input: Input, stated: Option<Format>, sink: &mut Sink) -> Result<()> {
        let (head, input) = input.peek(HEAD_BYTES)?;
        ensure!(!is_dump(stated, &head), "it is a dump; load it, and then run `nopedb filter export`");
        self.format.read(input, &head, self.format.found(stated, &head), self.hex, ldb::Values::Plain, sink)
    }
}

/// Write a Ribbon filter of a keyspace's keys
#[derive(Args)]
#[command(after_help = "Examples:
  nopedb filter export db users.filter --rate 0.1% --keyspace users")]
pub struct Export {
    #[command(flatten)]
    database: Database,
    #[command(flatten)]
    target: Target,
    /// The keyspace to use
    #[arg(long, short, value_name = "NAME")]
    keyspace: Option<String>,
}

impl Export {
    fn run(self) -> Result<()> {
        let path = self.target.resolve()?;
        let db = self.database.read()?;
        let keyspace = KeyOptions { keyspace: self.keyspace, hex: false }.existing_keyspace(&db)?;
        let mut keys = keyspace.iter().keys();
        let progress = Progress::spinner("reading");
        let mut builder = RibbonBuilder::new(self.target.rate)?;
        let mut count = 0;
        while let Some(key) = keys.next_ref()? {
            builder.insert(key);
            // `check` finds a long line that `dedup` stored as a value, so the filter must too.
            if let Some(line) = long_keys::line_at(&keyspace, key)? {
                builder.insert(line);
            }
            count += 1;
        }
        drop(progress);
        self.target.write(&path, builder, &counted(count, "key"))
    }
}

/// The filter file to make.
#[derive(Args)]
struct Target {
    /// The file to write; one that exists is replaced in one step
    #[arg(value_hint = ValueHint::FilePath)]
    out: PathBuf,
    /// The false-positive rate, such as 1e-6 or 0.1%
    #[arg(long, value_name = "P", value_parser = parse_rate)]
    rate: f64,
}

impl Target {
    /// The absolute path to write, behind any link. It refuses a hopeless one before any input is read.
    fn resolve(&self) -> Result<PathBuf> {
        let name = self.out.display();
        ensure!(self.out != Path::new("-"), "a filter is written to a file, not to standard output");
        if self.out.exists() {
            ensure!(self.out.is_file(), "cannot write {name}: it is not a regular file");
            return Ok(self.out.canonicalize()?);
        }
        let path = path::absolute(&self.out)?;
        ensure!(path.parent().is_some_and(Path::is_dir), "cannot write {name}: its folder does not exist");
        Ok(path)
    }

    /// `content` says what the builder was given, such as "3 keys".
    fn write(&self, path: &Path, builder: RibbonBuilder, content: &str) -> Result<()> {
        let name = self.out.display();
        let progress = Progress::spinner("building");
        let bytes = builder.build()?.to_bytes();
        replace_file(path, &bytes).with_context(|| format!("cannot write {name}"))?;
        drop(progress);
        say(format_args!(
            "wrote {name}: {content} in {}, at a rate of {}",
            size(bytes.len() as u64),
            percent(self.rate)
        ));
        Ok(())
    }
}

/// Whoever reads `path` gets the old file or the new one, whole, even after a crash.
fn replace_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().context("it has no folder")?;
    // A temporary file is private by default, but this one is for others to read.
    let mut draft = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    if let Ok(replaced) = fs::metadata(path) {
        draft.as_file().set_permissions(replaced.permissions())?;
    }
    draft.as_file_mut().write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist(path).map_err(|failure| failure.error)?;
    Ok(())
}

/// Print the input lines that a filter may hold
#[derive(Args)]
#[command(after_help = "Examples:
  nopedb filter check bad.filter visited.txt
  tail -f urls.log | nopedb filter check bad.filter --absent")]
pub struct Check {
    /// A Ribbon, Bloom or counting Bloom filter
    #[arg(value_hint = ValueHint::FilePath)]
    filter: PathBuf,
    #[command(flatten)]
    input: InputOptions,
    /// Print the lines that it certainly does not hold instead
    #[arg(long, short = 'v')]
    absent: bool,
    /// The lines are hexadecimal
    #[arg(long, short = 'x')]
    hex: bool,
}

impl Check {
    fn run(self) -> Result<()> {
        let filter = AnyFilter::read(&self.filter).with_context(|| self.filter.display().to_string())?;
        let source = self.input.open()?;
        let mut output = Output::new()?;
        let progress = if output.is_terminal() { Progress::hidden() } else { source.progress("checking") };
        let input = source.start(&progress).with_context(|| self.input.name())?;
        let mut asked = 0;
        let mut passed = 0;
        for keys in key_batches(input, self.hex, Purpose::Check)? {
            let keys = keys.with_context(|| self.input.name())?;
            let answers = filter.contains_many(&keys);
            keys.print((0..keys.len()).filter(|&index| answers[index] != self.absent), &mut output)?;
            output.flush()?;
            asked += keys.len() as u64;
            passed += answers.iter().filter(|&&passes| passes).count() as u64;
        }
        drop(progress);
        let checked = counted(asked, "line");
        say(format_args!(
            "checked {checked}: {} maybe present, {} absent",
            HumanCount(passed),
            HumanCount(asked - passed)
        ));
        Ok(())
    }
}

/// A filter file of any type that the library writes.
enum AnyFilter {
    Ribbon(RibbonFilter),
    Bloom(BloomFilter),
    Counting(CountingBloomFilter),
}

impl AnyFilter {
    fn read(path: &Path) -> Result<Self> {
        let mut file = File::open(path).context("cannot open")?;
        // The magic is read first, so that a large file of another sort is refused at once.
        let mut bytes = Vec::new();
        Read::by_ref(&mut file).take(4).read_to_end(&mut bytes).context("cannot read")?;
        let decode: fn(&[u8]) -> nopedb::Result<Self> = match &bytes[..] {
            b"NPRF" => |bytes| RibbonFilter::from_bytes(bytes).map(Self::Ribbon),
            b"NPBF" => |bytes| BloomFilter::from_bytes(bytes).map(Self::Bloom),
            b"NPCF" => |bytes| CountingBloomFilter::from_bytes(bytes).map(Self::Counting),
            _ => bail!("not a filter file; `nopedb filter build` makes one"),
        };
        file.read_to_end(&mut bytes).context("cannot read")?;
        Ok(decode(&bytes)?)
    }

    fn contains_many(&self, keys: &Keys) -> Vec<bool> {
        let keys = (0..keys.len()).map(|index| keys.get(index));
        match self {
            Self::Ribbon(filter) => filter.contains_many(keys),
            Self::Bloom(filter) => filter.contains_many(keys),
            Self::Counting(filter) => keys.map(|key| filter.contains(key)).collect(),
        }
    }
}
