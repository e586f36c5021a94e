//! The path of one lookup.

use std::fmt;

use crate::tree::{Place, Verdict, View};

/// What each memtable and run said of a key, in the order asked; from
/// [`explain`](crate::Keyspace::explain). It displays as one line a step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// Up to the step that decided the answer.
    pub steps: Vec<Step>,
}

/// One step of an [`Explanation`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// Such as `memtable` or `run 2, table 000012.sst`. Run 1 is the newest.
    pub source: String,
    /// What it said.
    pub verdict: Verdict,
}

impl Explanation {
    /// Whether the lookup found a value.
    pub fn found(&self) -> bool {
        self.steps.last().is_some_and(|step| step.verdict == Verdict::Found)
    }

    pub(super) fn add(&mut self, view: &View, place: &Place<'_>, verdict: Verdict) {
        let source = match place {
            Place::Memtable(0) => "memtable".into(),
            Place::Memtable(age) => format!("frozen memtable {age}"),
            Place::Run(run, table) => {
                let number = 1 + view.runs.iter().take_while(|other| other.id != run.id).count();
                table.map_or_else(
                    || format!("run {number}"),
                    |table| format!("run {number}, table {}", table.file().name()),
                )
            }
        };
        self.steps.push(Step { source, verdict });
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.steps.iter().map(|step| step.source.len()).max().unwrap_or(0);
        for step in &self.steps {
            writeln!(f, "{:width$}  {}", step.source, step.verdict)?;
        }
        write!(f, "{:width$}  {}", "answer", if self.found() { "present" } else { "absent" })
    }
}
